"""Tests of the built program, as its users meet it: real processes and real HTTP."""
