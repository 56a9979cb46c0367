// assert is built in on both back ends.
