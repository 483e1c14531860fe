#include "server/api/tls.h"

#include <arpa/inet.h>
#include <openssl/err.h>
#include <openssl/pem.h>
#include <openssl/x509v3.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <memory>

#include "absl/status/status_macros.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "server/posix/fd.h"
#include "server/posix/random.h"

namespace treadle::api {
namespace {

namespace fs = std::filesystem;

template <typename T, auto Free>
using Owned = std::unique_ptr<T, decltype([](T* it) { Free(it); })>;
using Bio = Owned<BIO, BIO_free>;
using Certificate = Owned<X509, X509_free>;
using Key = Owned<EVP_PKEY, EVP_PKEY_free>;

// Clients pin it, so nothing is gained by having it run out.
constexpr int kValidDays = 3650;

Bio Reading(const std::string& text) {
  return Bio(BIO_new_mem_buf(text.data(), static_cast<int>(text.size())));
}

std::string Contents(const Bio& bio) {
  char* data = nullptr;
  const auto size = static_cast<size_t>(BIO_get_mem_data(bio.get(), &data));
  return {data, size};
}

bool IsIpAddress(const std::string& host) {
  in6_addr parsed{};
  return inet_pton(AF_INET, host.c_str(), &parsed) == 1 ||
         inet_pton(AF_INET6, host.c_str(), &parsed) == 1;
}

absl::StatusOr<std::string> AlternativeNames(const std::vector<std::string>& hosts) {
  const auto fits = [](char it) {
    return absl::ascii_isalnum(it) || absl::StrContains(".-_*", it);
  };
  std::vector<std::string> names;
  for (const std::string& host : hosts) {
    if (!IsIpAddress(host) && (host.empty() || !std::ranges::all_of(host, fits))) {
      return absl::InvalidArgumentError(absl::StrCat("--tls-generate: '", absl::CHexEscape(host),
                                                     "' is neither a host name nor an IP address"));
    }
    names.push_back((IsIpAddress(host) ? "IP:" : "DNS:") + host);
  }
  return absl::StrJoin(names, ",");
}

bool AddExtension(X509* certificate, int kind, const std::string& value) {
  const Owned<X509_EXTENSION, X509_EXTENSION_free> extension(
      X509V3_EXT_conf_nid(nullptr, nullptr, kind, value.c_str()));
  return extension != nullptr && X509_add_ext(certificate, extension.get(), -1) == 1;
}

absl::Status Create(const fs::path& certificate_path, const fs::path& key_path,
                    const std::vector<std::string>& hosts) {
  ABSL_ASSIGN_OR_RETURN(const std::string names, AlternativeNames(hosts));
  const Key key(EVP_EC_gen("P-256"));
  const Certificate owner(X509_new());
  X509* certificate = owner.get();
  // Browsers refuse two certificates with one issuer and serial number.
  const std::string subject = "Treadle " + posix::RandomHex(8);
  const Bio certificate_text(BIO_new(BIO_s_mem()));
  const Bio key_text(BIO_new(BIO_s_mem()));
  const bool made =
      key != nullptr && X509_set_version(certificate, X509_VERSION_3) == 1 &&
      ASN1_INTEGER_set(X509_get_serialNumber(certificate), 1) == 1 &&
      X509_NAME_add_entry_by_txt(X509_get_subject_name(certificate), "CN", MBSTRING_ASC,
                                 reinterpret_cast<const unsigned char*>(subject.c_str()), -1, -1,
                                 0) == 1 &&
      X509_set_issuer_name(certificate, X509_get_subject_name(certificate)) == 1 &&
      // From yesterday, for a client whose clock is behind.
      X509_time_adj_ex(X509_getm_notBefore(certificate), -1, 0, nullptr) != nullptr &&
      X509_time_adj_ex(X509_getm_notAfter(certificate), kValidDays, 0, nullptr) != nullptr &&
      X509_set_pubkey(certificate, key.get()) == 1 &&
      AddExtension(certificate, NID_subject_alt_name, names) &&
      AddExtension(certificate, NID_basic_constraints, "critical,CA:FALSE") &&
      AddExtension(certificate, NID_ext_key_usage, "serverAuth") &&
      X509_sign(certificate, key.get(), EVP_sha256()) > 0 &&
      PEM_write_bio_X509(certificate_text.get(), certificate) == 1 &&
      PEM_write_bio_PrivateKey(key_text.get(), key.get(), nullptr, nullptr, 0, nullptr, nullptr) ==
          1;
  if (!made) return absl::InternalError("OpenSSL could not make a certificate");
  ABSL_RETURN_IF_ERROR(posix::ReplaceFile(key_path, Contents(key_text), 0600));
  absl::Status status = posix::ReplaceFile(certificate_path, Contents(certificate_text), 0644);
  if (!status.ok()) unlink(key_path.c_str());  // So that the next start tries again.
  return status;
}

// What is wrong with its dates; or nothing.
std::string Untimely(const X509* certificate) {
  const bool expired = X509_cmp_current_time(X509_get0_notAfter(certificate)) < 0;
  if (!expired && X509_cmp_current_time(X509_get0_notBefore(certificate)) < 0) return "";
  const Bio date(BIO_new(BIO_s_mem()));
  ASN1_TIME_print_ex(date.get(), (expired ? X509_get0_notAfter : X509_get0_notBefore)(certificate),
                     ASN1_DTFLGS_ISO8601);
  return (expired ? "expired on " : "is not valid before ") + Contents(date);
}

// By gRPC's clients, which know fewer kinds than OpenSSL does.
bool IsAccepted(const EVP_PKEY* key) {
  if (EVP_PKEY_is_a(key, "RSA") == 1) return EVP_PKEY_get_bits(key) >= 2048;
  std::array<char, 64> curve{};
  EVP_PKEY_get_group_name(key, curve.data(), curve.size(), nullptr);
  const std::string_view name = curve.data();
  return name == SN_X9_62_prime256v1 || name == SN_secp384r1;
}

bool Covers(X509* certificate, const std::string& host) {
  return (IsIpAddress(host) ? X509_check_ip_asc(certificate, host.c_str(), 0)
                            : X509_check_host(certificate, host.c_str(), 0, 0, nullptr)) == 1;
}

}  // namespace

void KeepOpenSslAtExit() { OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr); }

absl::StatusOr<Tls> Tls::LoadOrCreate(const fs::path& certificate, const fs::path& key,
                                      const std::vector<std::string>& hosts) {
  if (!hosts.empty() && access(certificate.c_str(), F_OK) != 0 && access(key.c_str(), F_OK) != 0) {
    ABSL_RETURN_IF_ERROR(Create(certificate, key, hosts));
    spdlog::warn("{} was missing, and is now a self-signed certificate", certificate.native());
  }
  const auto refuse = [&](const auto&... words) {
    return absl::InvalidArgumentError(
        absl::StrCat("the certificate ", certificate.native(), " ", words...));
  };
  ABSL_ASSIGN_OR_RETURN(const std::string chain_text, posix::ReadFile(certificate));
  ABSL_ASSIGN_OR_RETURN(const std::string key_text, posix::ReadFile(key));

  const Bio chain_in = Reading(chain_text);
  const Bio chain_out(BIO_new(BIO_s_mem()));
  std::vector<Certificate> chain;
  while (X509* next = PEM_read_bio_X509(chain_in.get(), nullptr, nullptr, nullptr)) {
    PEM_write_bio_X509(chain_out.get(), chain.emplace_back(next).get());
  }
  if (chain.empty() || ERR_GET_REASON(ERR_peek_last_error()) != PEM_R_NO_START_LINE) {
    return refuse("is damaged, or not in PEM format");
  }
  ERR_clear_error();
  X509* own = chain.front().get();
  if (const std::string fault = Untimely(own); !fault.empty()) return refuse(fault);

  const auto no_passphrase = [](char*, int, int, void*) { return -1; };
  const Key parsed(
      PEM_read_bio_PrivateKey(Reading(key_text).get(), nullptr, no_passphrase, nullptr));
  if (parsed == nullptr) {
    return absl::InvalidArgumentError(
        absl::StrCat("the key ", key.native(), " is not a PEM private key without a passphrase"));
  }
  if (X509_check_private_key(own, parsed.get()) != 1) {
    return refuse("does not belong to the key ", key.native());
  }
  if (!IsAccepted(parsed.get())) {
    return refuse("has a kind of key that clients refuse; use RSA-2048 or more, P-256 or P-384");
  }
  for (const std::string& host : hosts) {
    if (Covers(own, host)) continue;
    spdlog::warn("{} is not for {}; to have a new one made, delete it and {}", certificate.native(),
                 host, key.native());
  }
  return Tls{.certificate = Contents(chain_out), .key = key_text};
}

}  // namespace treadle::api
