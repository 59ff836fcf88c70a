"""ICD (Wang et al., 2024): contrast the logits with those under a misleading system message."""

from dataclasses import dataclass, replace

from foveate import Companion, ContrastiveSteering, Decoding, InputError, InputFormat, Pass

DISTURBANCE = "You are a confused objects detector to provide a fuzzy overview or impression of the image."


@dataclass(frozen=True)
class Icd(ContrastiveSteering):
    disturbance: str = DISTURBANCE

    needs_image = False

    def companions(self, request: Pass) -> list[Companion]:
        return [Companion(style=replace(request.style, system=self.disturbance))]

    def check_protocol(self, style: InputFormat, decoding: Decoding) -> None:
        if style.template is not None:
            raise InputError("ICD replaces the system message, and a fixed prompt has none: set protocol.template=null")
        if style.system == self.disturbance:
            raise InputError("ICD's disturbance is the protocol's own system message, so there is nothing to contrast")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.disturbance, str) or not self.disturbance.strip():
            raise InputError(f"disturbance={self.disturbance!r}: expected the text of a system message")
