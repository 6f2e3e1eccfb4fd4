"""From people's files to arrays, and from predictions back to a file. Nothing here imports torch.

`io` opens a file of any format as a `Table` of cells, and writes tables. `infer` gives the columns their
roles: `reading` turns a training table into `Examples` and a `Schema`, and `queries` fits the rows of
another table to that schema. Only reading a file imports pandas.
"""
