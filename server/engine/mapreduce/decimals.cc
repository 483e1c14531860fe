#include "server/engine/mapreduce/decimals.h"

#include <array>
#include <atomic>
#include <cstring>

namespace treadle::engine {
namespace {

// How CPython's _decimal and libmpdec lay out a number.
struct DecimalObject {
  PyObject base;
  Py_hash_t hash;
  uint8_t flags;
  int64_t exponent;
  int64_t digits;
  int64_t length;
  int64_t capacity;
  const uint64_t* words;
};
constexpr uint8_t kNegativeFlag = 1;
constexpr uint8_t kSpecialFlags = 2 | 4 | 8;  // Infinity, and the two NaNs.

constexpr auto kPowersOfTen = [] {
  std::array<int64_t, kDecimalPlaces + 1> powers{1};
  for (size_t i = 1; i < powers.size(); ++i) powers[i] = 10 * powers[i - 1];
  return powers;
}();

bool HasKnownLayout(py::handle type) {
  const py::object finite = type("-12.345");
  const py::object infinite = type("Infinity");
  const auto& it = *reinterpret_cast<DecimalObject*>(finite.ptr());
  return std::cmp_greater(Py_TYPE(finite.ptr())->tp_basicsize, sizeof(it)) &&
         (it.flags & (kNegativeFlag | kSpecialFlags)) == kNegativeFlag && it.exponent == -3 &&
         it.digits == 5 && it.length == 1 && it.words[0] == 12345 &&
         (reinterpret_cast<DecimalObject*>(infinite.ptr())->flags & kSpecialFlags) != 0;
}

// It does not import the module, which a job that has no Decimal need not wait for.
bool IsDecimal(PyObject* value) {
  static std::atomic<PyTypeObject*> known = nullptr;
  PyTypeObject* type = Py_TYPE(value);
  if (const PyTypeObject* decimal = known.load(std::memory_order_relaxed)) return type == decimal;
  if (std::strcmp(type->tp_name, "decimal.Decimal") != 0) return false;
  py::object decimal = py::module_::import("_decimal").attr("Decimal");
  if (!py::type::handle_of(value).is(decimal)) return false;
  if (!HasKnownLayout(decimal)) throw std::runtime_error("this Python's Decimal is not supported");
  known = reinterpret_cast<PyTypeObject*>(decimal.release().ptr());
  return true;
}

}  // namespace

bool ToUnits(PyObject* value, int64_t& units, int8_t& places) {
  if (!IsDecimal(value)) return false;
  const auto& it = *reinterpret_cast<DecimalObject*>(value);
  if ((it.flags & kSpecialFlags) != 0 || it.length != 1 || it.exponent > 0 ||
      it.exponent < -kDecimalPlaces ||
      __builtin_mul_overflow(it.words[0], kPowersOfTen[kDecimalPlaces + it.exponent], &units)) {
    return false;
  }
  places = static_cast<int8_t>(-it.exponent);
  if ((it.flags & kNegativeFlag) == 0) return true;
  units = -units;
  return units != 0;
}

py::object DecimalOf(__int128 units, int places) {
  units /= kPowersOfTen.at(kDecimalPlaces - places);
  const py::object digits =
      Own(PyLong_FromNativeBytes(&units, sizeof(units), Py_ASNATIVEBYTES_NATIVE_ENDIAN));
  return py::module_::import("_decimal").attr("Decimal")(digits).attr("scaleb")(-places);
}

}  // namespace treadle::engine
