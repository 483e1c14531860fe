#include "server/engine/mapreduce/columns.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "server/engine/core/payloads.h"

namespace treadle::engine {
namespace {

using Readers = std::vector<PackedReader>;

// Wider tuples would cost the client more columns than they save.
constexpr uint32_t kMaxFields = 16;

template <typename Number>
void AppendNumber(Number number, std::string& out) {
  out.append(reinterpret_cast<const char*>(&number), sizeof(number));
}

// Surrogates are written as any other character.
void AppendUtf8(uint32_t character, std::string& out) {
  if (character < 0x80) return out.push_back(static_cast<char>(character));
  const int more = character < 0x800 ? 1 : character < 0x10000 ? 2 : 3;
  out.push_back(static_cast<char>((0xff80 >> more) | (character >> (6 * more))));
  for (int i = more - 1; i >= 0; --i) {
    out.push_back(static_cast<char>(0x80 | ((character >> (6 * i)) & 0x3f)));
  }
}

// False if one is not text, or has a zero in it.
bool EncodeStrings(const Readers& readers, std::string& out) {
  for (PackedReader reader : readers) {
    const Tag tag = reader.ReadTag();
    if (!IsText(tag)) return false;
    const std::string_view text = reader.ReadSized();
    if (tag == Tag::kText1 && std::ranges::all_of(text, [](signed char it) { return it > 0; })) {
      out.append(text);
    } else {
      const auto width = static_cast<size_t>(tag);
      for (size_t at = 0; at < text.size(); at += width) {
        uint32_t character = 0;
        std::memcpy(&character, &text[at], width);
        if (character == 0) return false;
        AppendUtf8(character, out);
      }
    }
    out.push_back('\0');
  }
  out.pop_back();
  return true;
}

// Dates repeat, and the pickle then has each once.
void EncodeAsPickle(const Readers& readers, v1::Column& column) {
  absl::flat_hash_map<std::string_view, py::object> dates;
  py::list objects;
  for (PackedReader reader : readers) {
    if (reader.PeekTag() != Tag::kDate && reader.PeekTag() != Tag::kDateTime) {
      objects.append(Unpack(reader));
      continue;
    }
    const std::string_view bytes = reader.Skip();
    py::object& date = dates[bytes];
    if (!date) date = Unpack(bytes.data());
    objects.append(date);
  }
  column.set_pickled(std::string_view(py::bytes(kPairs.Call("dump_plain", objects))));
}

void EncodeColumn(const Readers& readers, v1::Column& column);

void EncodeTuples(Readers readers, uint32_t fields, v1::Column::Tuples& tuples) {
  for (PackedReader& reader : readers) {
    reader.ReadTag();
    reader.ReadSize();
  }
  for (uint32_t i = 0; i < fields; ++i) {
    if (i > 0) std::ranges::for_each(readers, &PackedReader::Skip);
    EncodeColumn(readers, *tuples.add_fields());
  }
}

void EncodeCollections(const Readers& readers, v1::Column::Collections& collections) {
  Readers members;
  for (PackedReader reader : readers) {
    reader.ReadTag();
    const uint32_t size = reader.ReadSize();
    AppendNumber(size, *collections.mutable_sizes());
    for (uint32_t i = 0; i < size; ++i) {
      members.push_back(reader);
      reader.Skip();
    }
  }
  EncodeColumn(members, *collections.mutable_members());
}

void EncodeColumn(const Readers& readers, v1::Column& column) {
  if (readers.empty()) return column.set_integers("");
  PackedReader sample = readers.front();
  const Tag tag = sample.ReadTag();
  if (IsText(tag) && EncodeStrings(readers, *column.mutable_strings())) return;
  const uint32_t fields = tag == Tag::kTuple ? sample.ReadSize() : 0;
  const bool alike = std::ranges::all_of(readers, [&](PackedReader it) {
    return it.ReadTag() == tag && (tag != Tag::kTuple || it.ReadSize() == fields);
  });
  if (alike && (tag == Tag::kInteger || tag == Tag::kFloat)) {
    std::string& out =
        *(tag == Tag::kInteger ? column.mutable_integers() : column.mutable_floats());
    for (PackedReader reader : readers) {
      reader.ReadTag();
      AppendNumber(reader.Read<uint64_t>(), out);
    }
  } else if (alike && fields > 0 && fields <= kMaxFields) {
    EncodeTuples(readers, fields, *column.mutable_tuples());
  } else if (alike && (tag == Tag::kList || tag == Tag::kSet)) {
    EncodeCollections(readers,
                      *(tag == Tag::kList ? column.mutable_lists() : column.mutable_sets()));
  } else {
    EncodeAsPickle(readers, column);
  }
}

}  // namespace

void ColumnBuilder::Add(KeyResult value) {
  Entry& entry = entries_.emplace_back(packer_.size());
  if (const auto* integer = std::get_if<int64_t>(&value)) {
    return packer_.AppendNumber(Tag::kInteger, *integer);
  }
  if (const auto* real = std::get_if<double>(&value)) {
    return packer_.AppendNumber(Tag::kFloat, *real);
  }
  auto& object = std::get<py::object>(value);
  if (!has_objects_ && packer_.AppendValue(object.ptr())) return;
  has_objects_ = true;
  // Weighing may miss much of an object, so a batch holds only a few thousand.
  object_bytes_ += 256;
  objects_size_.Add(object);
  entry.object = std::move(object);
}

void ColumnBuilder::AddKey(const Part& first) {
  if (first.run->keys.empty()) {
    entries_.emplace_back(packer_.size());
    const Group& group = *first.group;
    return packer_.AppendPacked(
        {group.spelling(), group.spelling_size != 0 ? group.spelling_size : group.key_size});
  }
  has_objects_ = true;
  entries_.emplace_back(0, first.run->KeyOf(*first.group));
}

bool ColumnBuilder::AddPacked(const Fold& fold, std::span<const Part> parts) {
  const size_t offset = packer_.size();
  if (!fold.MergePacked(parts, packer_)) return false;
  entries_.emplace_back(offset);
  return true;
}

void ColumnBuilder::Finish(v1::Column& column, std::string_view what) {
  if (has_objects_) {
    py::list objects;
    for (const Entry& it : entries_) {
      objects.append(it.object ? it.object : Unpack(packer_.data() + it.offset));
    }
    column.set_pickled(std::string_view(Pickle(objects, what)));
  } else {
    Readers readers;
    readers.reserve(entries_.size());
    for (const Entry& it : entries_) readers.emplace_back(packer_.data() + it.offset);
    EncodeColumn(readers, column);
  }
  packer_.Truncate(0);
  entries_.clear();
  has_objects_ = false;
  object_bytes_ = 0;
  objects_size_.Clear();
}

std::string PairsBuilder::Finish() {
  v1::Pairs pairs;
  keys.Finish(*pairs.mutable_keys(), "a key");
  values.Finish(*pairs.mutable_values(), "the result");
  std::string serialized;
  if (!pairs.SerializeToString(&serialized)) {
    throw std::length_error("one batch of the result is past the limit of 2 GiB");
  }
  return serialized;
}

}  // namespace treadle::engine
