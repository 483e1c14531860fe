"""State that a process would have to itself. What could affect other cases is set back."""

import contextlib
import decimal
import io
import os
import random
import subprocess

import numpy as np

from .cases import add, over
from .mutation import Scratch, let_others_run

add("large_scratch_array", Scratch(100_000).total, lambda: range(6))


@over(*range(8))
def seed_the_global_generators(seed):
    random.seed(seed)
    np.random.seed(seed)
    let_others_run()
    return random.random(), random.gauss(), np.random.rand(2), np.random.normal()


@over(*range(1, 9))
def set_the_precision(digits):
    context = decimal.getcontext()
    before, context.prec = context.prec, digits
    let_others_run()
    third = decimal.Decimal(1) / 3
    context.prec = before
    return third


@over(*["raise", "ignore"] * 4)
def set_numpys_errors(action):
    before = np.seterr(divide=action)
    let_others_run()
    try:
        return np.ones(1) / 0
    except FloatingPointError as error:
        return error
    finally:
        np.seterr(**before)


@over(*range(1, 9))
def set_numpys_printing(digits):
    with np.printoptions(precision=digits):
        let_others_run()
        return str(np.ones(1) / 3)


@over(*"abcdef")
def set_a_variable(value):
    os.environ["ORDINARY"] = value
    inherited = subprocess.check_output("echo $ORDINARY", shell=True)
    return inherited, os.getenv("ORDINARY"), os.environ.pop("ORDINARY")


@over(*range(8))
def capture_what_is_printed(n):
    with contextlib.redirect_stdout(io.StringIO()) as text:
        let_others_run()
        print(n)
    return text.getvalue()
