#include <fcntl.h>

#include <iostream>
#include <vector>

#include "cli/commands/certificate_authority.h"
#include "cli/commands/commands.h"
#include "engine/base/atomic_file.h"
#include "engine/base/disk_file.h"
#include "proto/transport/channels.h"
#include "proto/transport/tls/node_files.h"

namespace shoal::cli {
namespace {

namespace fs = std::filesystem;

constexpr const char* kAuthorityKeyFile = "ca.key";
constexpr uint32_t kMostDays = 36500;

struct CertsFlags {
  fs::path out;
  fs::path ca;
  std::string name;
  uint32_t days = 730;
  bool renew = false;

  void declare(Flags& flags) {
    flags.value("-o,--out", "DIR", out, "The folder to write, which is then a --tls-dir");
    flags.value("--ca", "DIR", ca, "Sign with the ca.crt and ca.key in here, not with a new CA");
    flags.toggle("--renew", renew, "Replace the tls.crt in --out, and keep its key");
    flags.value("--tls-name", "NAME", name,
                concat("The cluster's name (default: ", kDefaultTlsName, ", or as it was)"));
    flags.count("--days", days, 1, "How long the node's certificate lasts");
    flags.example("shoal certs --out certs");
    flags.example("shoal certs --out box-a --ca certs");
    flags.example("shoal certs --out box-a --ca certs --renew");
  }

  void check() const {
    if (out.empty()) fail("name the folder to write with --out DIR");
    if (days > kMostDays) fail("--days: at most ", kMostDays);
    if (!name.empty() && !is_host_name(name)) fail("--tls-name: '", name, "' is not a DNS name");
  }
};

// It has its mode from the start, so nobody can open a key while it is being written.
void write_new_file(const fs::path& path, std::string_view contents) {
  const mode_t mode = path.extension() == ".key" ? 0600 : 0644;
  const FileDescriptor made(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
  if (!made) fail_with_errno("cannot create ", path.string());
  const DiskFile file(path, DiskFile::Mode::kWrite);
  file.write(0, contents);
  file.sync();
}

void prepare_folder(const fs::path& folder) {
  for (const char* name :
       {tls::kAuthorityFile, kAuthorityKeyFile, tls::kCertificateFile, tls::kKeyFile}) {
    if (std::error_code unknown; fs::exists(fs::symlink_status(folder / name, unknown))) {
      fail((folder / name).string(), " exists already; choose another --out, or pass --renew");
    }
  }
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) fail("cannot make the folder ", folder.string(), ": ", error.message());
}

tls::Identity read_authority(const fs::path& folder) {
  if (std::error_code unknown; !fs::exists(folder / kAuthorityKeyFile, unknown)) {
    fail("there is no ", kAuthorityKeyFile, " in ", folder.string(),
         "; --ca names the folder that the first `shoal certs` wrote");
  }
  return {folder / tls::kAuthorityFile, folder / kAuthorityKeyFile};
}

void write_authority(const CertsFlags& certs) {
  const tls::PrivateKey key = make_key();
  const tls::Certificate certificate = make_authority(key, certs.name, certs.days);
  write_new_file(certs.out / kAuthorityKeyFile, tls::to_pem(key));
  write_new_file(certs.out / tls::kAuthorityFile, tls::to_pem(certificate));
}

void write_node(const CertsFlags& certs, const tls::Identity& authority) {
  const tls::PrivateKey key = make_key();
  const tls::Certificate certificate = issue_certificate(authority, key, certs.name, certs.days);
  write_new_file(certs.out / tls::kKeyFile, tls::to_pem(key));
  write_new_file(certs.out / tls::kCertificateFile, tls::to_pem(certificate));
}

void create(CertsFlags& certs) {
  if (certs.name.empty()) certs.name = kDefaultTlsName;
  if (certs.ca.empty()) {
    prepare_folder(certs.out);
    write_authority(certs);
    write_node(certs, read_authority(certs.out));
  } else {
    const tls::Identity authority = read_authority(certs.ca);
    prepare_folder(certs.out);
    write_new_file(certs.out / tls::kAuthorityFile, tls::to_pem(authority.chain));
    write_node(certs, authority);
  }
}

// One file changes, at one stroke, so a running node never reads a key with the wrong certificate.
void renew(CertsFlags& certs) {
  const fs::path file = certs.out / tls::kCertificateFile;
  const tls::Certificate old = std::move(tls::read_certificates(file).front());
  const fs::path ca = certs.ca.empty() ? certs.out : certs.ca;
  const tls::Identity authority = read_authority(ca);
  if (X509_verify(old.get(), authority.key.get()) != 1) {
    fail(file.string(), " was not issued by the CA in ", ca.string());
  }
  if (certs.name.empty()) {
    const std::vector<std::string> names = tls::dns_names(old.get());
    certs.name = names.empty() ? kDefaultTlsName : names.front();
  }
  const tls::PrivateKey key = tls::read_private_key(certs.out / tls::kKeyFile);
  replace_file(file, tls::to_pem(issue_certificate(authority, key, certs.name, certs.days)));
}

}  // namespace

void certs_command(Flags& flags) {
  CertsFlags certs;
  certs.declare(flags);
  flags.parse();
  certs.check();

  certs.renew ? renew(certs) : create(certs);
  std::cout << (certs.out / tls::kCertificateFile).string() << " admits a node to the cluster '"
            << certs.name << "' until " << tls::read_node_files(certs.out, certs.name).expiry
            << ".\nCopy ca.crt, tls.crt and tls.key to a folder on the node, and run it with "
            << "--tls-dir FOLDER"
            << (certs.name == kDefaultTlsName ? "" : " --tls-name " + certs.name) << ".\n";
  if (certs.ca.empty())
    std::cout << "Keep ca.key to yourself: it issues and renews certificates.\n";
}

}  // namespace shoal::cli
