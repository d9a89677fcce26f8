"""Tests of the whole program, as its users meet it: real processes and real HTTP.

A test of what one room does is in that room's folder, and starts the program with this harness too.
"""
