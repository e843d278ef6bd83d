from pullback.core.jaxpr import eval_jaxpr
from pullback.core.tracing import ambient, ambient_set
from pullback.core.primitive import as_list


def compile_jaxpr(jaxpr):
    if (
        len(jaxpr.eqns) == 1
        and jaxpr.eqns[0].primitive.evaluate is None
        and jaxpr.eqns[0].primitive.impl is None
    ):
        eqn = jaxpr.eqns[0]
        if eqn.primitive.expand is None:
            raise NotImplementedError("the native back end is not there yet")
        return lambda *xs: as_list(eqn.primitive, eqn.primitive.expand(*xs, **eqn.params))

    def run(*args):
        with ambient_set(trace=ambient.eager):
            return eval_jaxpr(jaxpr, jaxpr.consts, *args)

    return run


class Executable:
    def __init__(self, jaxpr):
        self.run = compile_jaxpr(jaxpr)
        self.native = lambda *xs: None

    def __call__(self, *args):
        return self.run(*args)


executable_of = Executable
