"""What runs inside a program that `trace` or `audit` watches.

The program's environment may hold nothing but its framework. So these modules use only that and the
standard library, and import one another relatively, since they are loaded under another name.
"""
