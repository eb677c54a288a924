// The ranges of input shapes that an engine serves, and how they grow.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

using Shape = std::vector<int64_t>;

struct ShapeRange {
  Shape least, usual, most; // TensorRT tunes an engine for the usual one
};

// Both by the name of each input that has open axes.
using Shapes = std::map<std::string, Shape>;
using Profile = std::map<std::string, ShapeRange>;

bool covers(const Profile &profile, const Shapes &shapes);

// Profiles that cover both, and are tuned for `shapes`. The first leaves the most room for shapes
// to come and the last none, since a model or a GPU may have a limit that only a build reveals.
std::vector<Profile> wider_profiles(const Profile &profile, const Shapes &shapes);
