"""Files, none of which holds a pickle.

`files` writes whole files and reads untrusted ones. `model_file` is the container of a saved
model, `codec` turns estimators into JSON and arrays, and `checkpoint` names a machine's
stored fields. `migration` brings older versions up to date.
"""
