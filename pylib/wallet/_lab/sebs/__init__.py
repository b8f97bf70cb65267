"""The functions of SeBS, unmodified, with their inputs and a native run to check results against.

"SeBS: A Serverless Benchmark Suite for Function-as-a-Service Computing" describes the suite.
"""
