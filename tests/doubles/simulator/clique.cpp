// The ranks meet in named shared memory. As in the real libraries, none notices that another died.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <random>
#include <thread>

#include "simulator/state.h"

namespace rollcast::simulator {
namespace {

std::atomic<unsigned> timeouts = 0;

// A tiny broadcast. As in NCCL, its root does not wait for the others to take it.
struct Letter {
  std::atomic<std::size_t> number;
  std::array<std::byte, 8> bytes;
};

}  // namespace

struct Clique::Board {
  std::array<char, kIdBytes> name;
  std::atomic<int> members;
  std::atomic<std::uint64_t> arrivals;
  std::size_t announced_bytes;
  std::array<Letter, 1024> letters;
  std::array<std::byte, 4 << 20> window;
};

void time_out_collectives() { ++timeouts; }

void Clique::make_id(std::span<char> id) {
  const std::string name = "/simulated-clique-" + std::to_string(::getpid()) + "-" +
                           std::to_string(std::random_device()());
  std::ranges::fill(id, '\0');
  std::ranges::copy(name, id.begin());
}

Clique::Clique(std::span<const char> id, int rank, int ranks)
    : rank_(rank), ranks_(ranks), epoch_(timeouts) {
  const int fd = ::shm_open(id.data(), O_CREAT | O_RDWR, 0600);
  if (::ftruncate(fd, sizeof(Board)) != 0) violate("joining with a bad id");
  board_ = static_cast<Board*>(
      ::mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0));
  ::close(fd);
  const int members = ++board_->members;
  if (members == 1) std::ranges::copy(id.first(kIdBytes), board_->name.begin());
  if (members == ranks) ::shm_unlink(id.data());
  track("communicator", 1);
  tally("join");
}

Clique::~Clique() {
  if (!is_complete()) ::shm_unlink(board_->name.data());
  ::munmap(board_, sizeof(Board));
  track("communicator", -1);
}

bool Clique::is_complete() const { return board_->members == ranks_; }

bool Clique::await_complete() const {
  return await([&] { return is_complete(); });
}

bool Clique::await(const std::function<bool()>& condition) const {
  while (!condition()) {
    if (is_aborted_ || epoch_ != timeouts) return false;
    std::this_thread::sleep_for(std::chrono::microseconds(100));
  }
  return true;
}

bool Clique::meet() {
  const std::uint64_t due = ++meetings_ * static_cast<std::uint64_t>(ranks_);
  ++board_->arrivals;
  return await([&] { return board_->arrivals >= due; });
}

bool Clique::broadcast(std::span<std::byte> bytes, int root) {
  if (root < 0 || root >= ranks_) violate("a root that is not in the communicator");
  if (bytes.size() <= sizeof(Letter::bytes)) {
    const std::size_t number = ++letters_;
    Letter& letter = board_->letters[number % board_->letters.size()];
    if (rank_ == root) {
      std::ranges::copy(bytes, letter.bytes.begin());
      letter.number = number;
    }
    if (!await([&] { return letter.number == number; })) return false;
    std::copy_n(letter.bytes.begin(), bytes.size(), bytes.begin());
    return true;
  }
  for (std::size_t at = 0; at < bytes.size(); at += board_->window.size()) {
    const auto part = bytes.subspan(at, std::min(board_->window.size(), bytes.size() - at));
    if (rank_ == root) {
      board_->announced_bytes = bytes.size();
      std::ranges::copy(part, board_->window.begin());
    }
    if (!meet()) return false;
    if (board_->announced_bytes != bytes.size()) violate("ranks broadcast different sizes");
    if (rank_ != root) std::copy_n(board_->window.begin(), part.size(), part.begin());
    if (!meet()) return false;
  }
  return true;
}

}  // namespace rollcast::simulator
