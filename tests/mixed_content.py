"""A served test with every item type. Its scored items are one testlet, in the order of `FULL_RESPONSES`."""

import cutline

MIXED_CONTENT = """
pretest_items = 0
result = "score"
minutes = 10

[passages]
shapes = "Some questions about numbers and shapes."

[items.primes]
type = "multiple-response"
question = "Ask primes"
A = "2"
B = "4"
C = "5"
D = "9"
key = ["A", "C"]

[items.quotient]
type = "numeric"
question = "Ask quotient"
key = { "1.234" = 2, "1.2 ± 0.05" = 1 }
tolerance = 0.001

[items.polygon]
type = "text"
question = "Ask polygon"
key = { hexagon = 2, "hex*" = 1 }
wildcards = true

[items.square]
question = "Ask square"
A = "yes"
B = "no"
key = "A"

[items.new_length]
type = "numeric"
question = "Ask new_length"
key = { "-3/4" = 2, "3/4" = 1 }
units = { m = 1, cm = 100 }
pretest = true
testlet = "shapes"
"""
FULL_RESPONSES = {"primes": "A,C", "quotient": "1.234", "polygon": "hexagon", "square": "A"}


def design_mixed_test():
    bank = cutline.Bank.of(
        [1.2, 1.5, 1.1, 1.3],
        thresholds=[[-0.6, 0.5], [-0.4, 0.6], [-0.5, 0.4], [0.0]],
        model="gpcm",
        items=list(FULL_RESPONSES),
        testlets=["shapes"] * 4,
        testlet_variances=0.2,
    )
    return cutline.design(bank, cut=0.0, item_cost=0.001, min_items=4)
