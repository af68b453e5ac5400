from seamline import Context, hookimpl


@hookimpl
def apply(ctx: Context) -> None:
    pass
