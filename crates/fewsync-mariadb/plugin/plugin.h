// What the files of the C++ half share.
#pragma once

#define MYSQL_SERVER 1
#include <my_global.h>
#include <sql_class.h>
#include <key.h>

#include <string>
#include <vector>

#include "fewsync.h"

// The other version that the plugin builds for is 10.11.
#define FEWSYNC_FOR_11_8 (MYSQL_VERSION_ID >= 110800)

namespace fewsync {

extern handlerton* hton;
extern Engine* engine;
extern const Server callbacks;

inline Bytes bytes_of(const char* text) {
  return {reinterpret_cast<const uchar*>(text), strlen(text)};
}
inline Bytes bytes_of(const std::string& text) {
  return {reinterpret_cast<const uchar*>(text.data()), text.size()};
}
inline Bytes bytes_of(LEX_CUSTRING bytes) { return {bytes.str, bytes.length}; }
inline std::string text_of(Bytes bytes) { return {bytes.start, bytes.start + bytes.len}; }

// The value of fewsync_flush_log_at_trx_commit.
uint flush_setting();
ulong lock_timeout_seconds(THD*);
bool allows_backup_stage(THD*);

// Adds a backup to `dir`, and keeps the newest `keep` or else all. True means that it has failed.
bool back_up(THD*, std::string dir, size_t keep);
void prepare_for_backup();

// Gives the handler's error code, and raises any SQL error that the code alone would not explain.
int error_of(THD*, Status);
// Writes any failure to the server's log, and says whether there was one.
bool log_failure(const char* what, Status);

// The connection's session if it has one, and otherwise null.
Session* existing_session(THD*);
Session* session_of(THD*);
// Has the server end the statement, and the transaction around it, in this engine too.
int join_statement(THD*, Reads);
bool has_joined_statement(THD*);
void set_transaction_calls(handlerton*);
void set_optimizer_costs(handlerton*);

// A table's stored columns and its keys, in the form that the Rust half reads.
class TableDescription {
 public:
  explicit TableDescription(const TABLE*);
  TableDescription(const TableDescription&) = delete;
  const Description* get() const { return &description_; }
  // Whether each of the table's fields is stored. A virtual one is if a key has it.
  const std::vector<bool>& stored_fields() const { return stored_fields_; }
  // What the table has that the engine cannot keep, or nothing.
  const std::string& unsupported() const { return unsupported_; }

 private:
  std::vector<bool> stored_fields_;
  std::vector<Column> columns_;
  std::vector<std::vector<Part>> parts_;
  std::vector<KeyDescription> keys_;
  Description description_;
  std::string unsupported_;
};

}  // namespace fewsync
