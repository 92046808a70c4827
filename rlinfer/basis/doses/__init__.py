"""What a basis needs where the action has doses.

`planner` makes the sieve of a state and its doses, with the terms that `confounding` finds.
`ranges` models the doses that were seen in like states, and `distance` measures how far others
lie from them.
"""
