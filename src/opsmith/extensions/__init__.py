"""Operators from outside Python: C++ modules and aclnn libraries. And export, the other way."""
