"""From people's files to arrays, and from predictions back to a file.

`formats` opens a file as a `Table` of cells. `training` picks its label and features, giving `Examples`.
`encoding` turns features into a matrix. `predictor` joins a model to its columns, and `batch` streams a
table through it. Only reading a file imports pandas. Errors name the command-line flag that mends them.
"""
