#include "tensorrt/ranges.h"

#include <algorithm>

namespace {

// A build takes seconds or minutes, so the room is large. It costs memory only in the builder.
constexpr int GROWTH = 8;
constexpr int64_t MOST_STEPS = 1 << 16;

// An axis that has stepped out of its range gets room for that many more such steps. Taking as many
// on every axis keeps the sizes related as they were: a mask stays one longer than a cache, and an
// image's side stays a multiple of 32.
Profile widen(Profile profile, const Shapes &shapes, int64_t steps) {
  for (const auto &[name, shape] : shapes) {
    ShapeRange &range = profile.try_emplace(name, ShapeRange{shape, shape, shape}).first->second;
    range.usual = shape;
    for (size_t axis = 0; axis < shape.size(); axis++) {
      const int64_t size = shape[axis];
      int64_t &least = range.least[axis], &most = range.most[axis];
      if (size > most) most = size + steps * (size - most);
      if (size < least) least = std::max(size - steps * (least - size), std::min<int64_t>(size, 1));
    }
  }
  return profile;
}

double volume(const Shape &shape) {
  double product = 1;
  for (const int64_t size : shape)
    product *= static_cast<double>(size);
  return product;
}

bool is_modest(const Profile &wide, const Profile &tight) {
  return std::all_of(wide.begin(), wide.end(), [&](const auto &entry) {
    return volume(entry.second.most) <= GROWTH * volume(tight.at(entry.first).most);
  });
}

bool have_same_ends(const Profile &one, const Profile &other) {
  return std::equal(one.begin(), one.end(), other.begin(), [](const auto &left, const auto &right) {
    return left.second.least == right.second.least && left.second.most == right.second.most;
  });
}

} // namespace

bool covers(const Profile &profile, const Shapes &shapes) {
  for (const auto &[name, shape] : shapes) {
    const auto found = profile.find(name);
    if (found == profile.end()) return false;
    for (size_t axis = 0; axis < shape.size(); axis++)
      if (shape[axis] < found->second.least[axis] || shape[axis] > found->second.most[axis])
        return false;
  }
  return true;
}

std::vector<Profile> wider_profiles(const Profile &profile, const Shapes &shapes) {
  const Profile tight = widen(profile, shapes, 0);
  int64_t steps = MOST_STEPS;
  while (!is_modest(widen(profile, shapes, steps), tight))
    steps /= 2;
  std::vector<Profile> profiles = {widen(profile, shapes, steps)};
  while (steps) {
    steps /= GROWTH;
    Profile next = widen(profile, shapes, steps);
    if (!have_same_ends(next, profiles.back())) profiles.push_back(std::move(next));
  }
  return profiles;
}
