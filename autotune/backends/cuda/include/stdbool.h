// bool is a keyword in C++.
