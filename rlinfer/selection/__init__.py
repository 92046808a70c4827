"""Every automatic choice that can change a number, gathered in one `Specification`.

`specification.specify` chooses the model, its fixed effects, its memory and the covariance, from
the table alone. The choices that need a trial fit of one policy are made by the sieve that it
hands on: a penalty in `smoothing` and `stability`, and a rule's own boundary in `boundaries`.
`blocks` does the same for each block of a learned policy. `panel` has the tests and choices that
lead to the panel model, and `defaults` the policies that are estimated if a call names none.
"""
