"""The parts of the fuzzer, which support/fuzz.py and support/random_graphs.py run."""
