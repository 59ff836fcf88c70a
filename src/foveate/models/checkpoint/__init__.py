"""From a checkpoint's files to an adapter. Only `loading` and `placement` import torch, so planning stays quick."""
