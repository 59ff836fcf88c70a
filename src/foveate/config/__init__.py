"""From overrides to typed settings, and from settings to objects. A cell is one model, method, protocol and dataset."""
