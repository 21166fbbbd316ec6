#pragma once

#include <vector>

// Each run of five values, weighted 1, 4, 6, 4, 1 and divided by 16.
std::vector<float> smooth(const std::vector<float>& values);
