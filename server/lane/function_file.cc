#include "server/lane/function_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <atomic>
#include <stdexcept>

namespace treadle::lane {
namespace {

constexpr uint64_t kPage = 4096;

std::atomic<uint64_t> last_function = 0;

}  // namespace

Function::Function(Body body) : serial(++last_function), body(std::move(body)) {
  this->body.ReleaseDescriptor();
}

FunctionWriter::FunctionWriter()
    : file_(Check(memfd_create("treadle-lane-functions", MFD_CLOEXEC), "memfd_create")) {}

std::optional<uint32_t> FunctionWriter::TryPlace(const Function& function, const Ring& tasks,
                                                 uint64_t end) {
  Place& place = places_[function.serial % places_.size()];
  if (place.serial == function.serial) return place.page;

  for (; !replaced_.empty() && replaced_.front().needed_until <= tasks.cursor;
       replaced_.pop_front()) {
    Check(fallocate(file_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                    replaced_.front().page * kPage, replaced_.front().pages * kPage),
          "cannot free shared memory");
  }
  if (replaced_.size() == kKeptFunctions) return std::nullopt;

  const std::string_view bytes = function.body.bytes();
  const uint64_t size = bytes.size();
  const uint64_t pages = (sizeof(size) + size + kPage - 1) / kPage;
  if (next_page_ + pages > UINT32_MAX) throw std::length_error("the link has no pages left");
  WriteAt(file_, next_page_ * kPage, {reinterpret_cast<const char*>(&size), sizeof(size)});
  WriteAt(file_, (next_page_ * kPage) + sizeof(size), bytes);
  place.needed_until = end;
  if (place.serial != 0) replaced_.push_back(place);
  place = {.serial = function.serial,
           .page = static_cast<uint32_t>(next_page_),
           .pages = static_cast<uint32_t>(pages)};
  next_page_ += pages;
  return place.page;
}

FunctionReader::FunctionReader(Fd file) : file_(std::move(file)) {
  // Only a file in memory has seals, and reading one never waits.
  if (fcntl(file_.get(), F_GET_SEALS) < 0) throw ProtocolError("its functions are not in memory");
}

const std::shared_ptr<const Body>& FunctionReader::At(uint32_t page) {
  if (const auto found = by_page_.find(page); found != by_page_.end()) return found->second;
  if (by_page_.size() == kKeptFunctions) by_page_.clear();
  uint64_t size = 0;
  ReadAt(file_, page * kPage, {reinterpret_cast<char*>(&size), sizeof(size)});
  struct stat status{};
  Check(fstat(file_.get(), &status), "fstat");
  if (std::cmp_greater(size, status.st_size)) throw ProtocolError("a function is past its file");
  Body body;
  body.small_.resize(size);
  ReadAt(file_, (page * kPage) + sizeof(size), body.small_);
  return by_page_[page] = std::make_shared<Body>(std::move(body));
}

}  // namespace treadle::lane
