"""Makes the calls that its argument lists, and prints the last result.

A call is (module, name, arguments). Each result is the next call's first argument.
"""

import sys
from ast import literal_eval
from importlib import import_module
from operator import attrgetter

results = []
for module, name, arguments in literal_eval(sys.argv[1]):
    function = attrgetter(name)(import_module(module))
    results.append(function(*results[-1:], *arguments))
print(repr(results[-1]))
