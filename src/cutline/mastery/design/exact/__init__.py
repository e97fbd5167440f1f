"""Designs by exact evaluation, for a test with one cut that gives every candidate the same order of stages.

`plan` fixes the order and the integer weights, and `lattice` tabulates the probability of each score. A
`criteria.DesignProblem` is linear in a rule's pass probability and length. `induction` finds the best rule at
given multipliers, `search` the best deterministic rule for the problem, `refinement` the lattice
for that search, and `lower_bound` what no rule can
improve on. `targets` and `minimax` state the two problems, and `model` turns their results into procedures.
"""
