#include "server/engine/mapreduce/columns.h"

#include <algorithm>

#include "server/engine/mapreduce/keys.h"
#include "server/engine/mapreduce/weight.h"
#include "server/engine/payloads.h"

namespace treadle::engine {
namespace {

template <typename Number>
void AppendNumber(Number number, std::string& out) {
  out.append(reinterpret_cast<const char*>(&number), sizeof(number));
}

// Whether they all go on with `tag`, and `fits` accepts what follows it.
template <typename Fits>
bool AllAre(const std::vector<KeyReader>& keys, Tag tag, const Fits& fits) {
  return std::ranges::all_of(keys,
                             [&](KeyReader key) { return key.ReadTag() == tag && fits(key); });
}

// Reads the next key from each reader.
void EncodeKeys(std::vector<KeyReader>& keys, v1::Column& column) {
  // Wider tuples would cost the client more columns than they save.
  constexpr uint32_t kMaxFields = 16;
  KeyReader sample = keys.front();
  const Tag tag = sample.ReadTag();
  const uint32_t fields = tag == Tag::kTuple ? sample.ReadSize() : 0;

  if (AllAre(keys, Tag::kString,
             [](KeyReader& key) { return key.ReadSized().find('\0') == std::string::npos; })) {
    std::string& out = *column.mutable_strings();
    for (KeyReader& key : keys) {
      key.ReadTag();
      out.append(key.ReadSized()).push_back('\0');
    }
    out.pop_back();
  } else if ((tag == Tag::kInteger || tag == Tag::kFloat) &&
             AllAre(keys, tag, [](KeyReader&) { return true; })) {
    std::string& out =
        *(tag == Tag::kInteger ? column.mutable_integers() : column.mutable_floats());
    for (KeyReader& key : keys) {
      key.ReadTag();
      AppendNumber(key.Read<uint64_t>(), out);
    }
  } else if (fields > 0 && fields <= kMaxFields &&
             AllAre(keys, Tag::kTuple, [&](KeyReader& key) { return key.ReadSize() == fields; })) {
    for (KeyReader& key : keys) {
      key.ReadTag();
      key.ReadSize();
    }
    for (uint32_t i = 0; i < fields; ++i) EncodeKeys(keys, *column.mutable_tuples()->add_fields());
  } else {
    py::list objects;
    for (KeyReader& key : keys) objects.append(DecodeKey(key));
    column.set_pickled(std::string_view(Pickle(objects, "a key")));
  }
}

template <typename Number>
bool EncodeNumbers(const std::vector<Outcome>& values, std::string& out) {
  if (!std::ranges::all_of(values,
                           [](const Outcome& it) { return std::holds_alternative<Number>(it); })) {
    return false;
  }
  for (const Outcome& value : values) AppendNumber(std::get<Number>(value), out);
  return true;
}

void EncodeValues(std::vector<Outcome> values, v1::Column& column) {
  if (EncodeNumbers<int64_t>(values, *column.mutable_integers())) return;
  if (EncodeNumbers<double>(values, *column.mutable_floats())) return;
  py::list objects;
  for (Outcome& value : values) objects.append(ToPython(std::move(value)));
  column.set_pickled(std::string_view(Pickle(objects, "the result")));
}

}  // namespace

void PairsBuilder::AddPlain(std::string_view key, Outcome value) {
  offsets_.push_back(plain_keys_.size());
  plain_keys_.append(key);
  bytes_ += key.size();
  AddValue(std::move(value));
}

void PairsBuilder::AddGeneral(py::object key, Outcome value) {
  general_keys_.append(std::move(key));
  AddValue(std::move(value));
}

void PairsBuilder::AddValue(Outcome value) {
  if (const auto* object = std::get_if<py::object>(&value)) {
    PyObject* it = object->ptr();
    if (!PyLong_CheckExact(it) && !PyFloat_CheckExact(it)) bytes_ += static_cast<size_t>(Weigh(it));
    // That may miss much of any other object, so a batch holds only a thousand.
    if (!PyList_CheckExact(it) && !PyLong_CheckExact(it) && !PyFloat_CheckExact(it)) bytes_ += 4096;
  }
  values_.push_back(std::move(value));
}

std::string PairsBuilder::Finish() {
  v1::Pairs pairs;
  if (offsets_.empty()) {
    pairs.mutable_keys()->set_pickled(std::string_view(Pickle(general_keys_, "a key")));
  } else {
    std::vector<KeyReader> keys;
    keys.reserve(offsets_.size());
    for (const size_t offset : offsets_) keys.emplace_back(plain_keys_.data() + offset);
    EncodeKeys(keys, *pairs.mutable_keys());
  }
  EncodeValues(std::move(values_), *pairs.mutable_values());
  *this = {};
  std::string serialized;
  if (!pairs.SerializeToString(&serialized)) {
    throw std::length_error("one batch of the result is past the limit of 2 GiB");
  }
  return serialized;
}

}  // namespace treadle::engine
