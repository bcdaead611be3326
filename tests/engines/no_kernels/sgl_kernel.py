"""PyPI has no CPU build of sgl-kernel. SGLang imports names from it, but without AMX calls none."""


def __getattr__(name):
    if name.startswith("__"):
        raise AttributeError(name)

    def missing(*_, **__):
        raise NotImplementedError(f"sgl_kernel.{name} is not installed")

    return missing
