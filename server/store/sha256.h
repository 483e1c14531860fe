#pragma once

#include <memory>
#include <string>
#include <string_view>

struct evp_md_ctx_st;

namespace treadle::store {

// OpenSSL's SHA-256, fed in pieces.
class Sha256 {
 public:
  static std::string Of(std::string_view bytes);

  Sha256();
  void Update(std::string_view bytes);
  // The 32 bytes of the digest. Call it once.
  std::string Finish();

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

}  // namespace treadle::store
