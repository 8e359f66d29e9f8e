// Between the double's driver and its kernels.
#pragma once

struct Triple {
  unsigned x, y, z;
};

struct Place {
  Triple grid, block, block_index, thread_index;
};

struct Kernel {
  void (*run)(const unsigned long *parameters);
  unsigned parameter_count, most_threads;
  bool meets;  // whether it has barriers or shuffles
};

extern "C" {
extern Place place;
int meet_and_vote(int vote);
unsigned long meet_and_shuffle(unsigned long value, int distance);
}
