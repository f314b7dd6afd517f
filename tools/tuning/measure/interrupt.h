#pragma once

#include <exception>

namespace gs {

class Interrupted : public std::exception {
 public:
  explicit Interrupted(int signal) : signal_(signal) {}
  const char* what() const noexcept override { return "interrupted"; }
  int exit_status() const { return 128 + signal_; }

 private:
  int signal_;
};

// From now on SIGINT and SIGTERM only make throw_if_interrupted throw. A second SIGINT ends the process.
void defer_interrupts();
void throw_if_interrupted();

}  // namespace gs
