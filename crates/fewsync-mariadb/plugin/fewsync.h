// The Rust half. These declarations repeat those in src/, which document them, and must change
// with them.
#pragma once

#include <cstddef>
#include <cstdint>

class THD;
struct charset_info_st;

namespace fewsync {

template <typename T>
struct Slice {
  const T* start;
  size_t len;
};
using Bytes = Slice<unsigned char>;

struct Engine;
struct Session;
struct Waits;
struct Handler;
struct Alteration;
struct Cut;

using KeyNumber = size_t;
using SavepointId = uint64_t;
constexpr KeyNumber kNoKey = SIZE_MAX;
constexpr size_t kRowIdBytes = 8;
constexpr size_t kFileNameBytes = 512;

enum class Status : uint8_t {
  Ok,
  NotFound,
  Unchanged,
  Duplicate,
  NoSuchTable,
  TableExists,
  NewerThanSnapshot,
  Deadlock,
  LockTimeout,
  Killed,
  Full,
  Damaged,
  Refused,
  Failed,
};
enum class Layout : uint8_t { Fixed, Char, VarChar, Blob };
enum class Order : uint8_t { Bytes, Signed, Unsigned, Float, Text };
enum class Reads : uint8_t { Committed, Snapshot, Shared, Exclusive };
enum class Coordinator : uint8_t { Binlog, Server, User };
enum class Direction : uint8_t { Forward, Backward };
enum class Seek : uint8_t { FirstEqual, FirstFrom, FirstAfter, LastEqual, LastUpTo, LastBefore };

struct Server {
  void (*log_error)(Bytes);
  size_t (*file_name)(Bytes table, char* out);
  size_t (*weights)(const charset_info_st*, uint32_t level, Bytes, unsigned char* out, size_t room);
  size_t (*prefix_bytes)(const charset_info_st*, Bytes, size_t characters);
  bool (*is_killed)(THD*);
  void (*set_waiting)(THD*, bool);
  void (*report_wait)(THD*, THD* holder);
};

struct Startup {
  Bytes data_dir, folder, restore_from, flush_method;
  size_t memory_bytes;
  uint64_t restore_number;
};

struct Client {
  const Server* server;
  THD* thd;
};

struct Collation {
  const Server* server;
  const charset_info_st* charset;
  uint32_t id, levels;
  bool pads;
  uint8_t max_char_bytes, space_bytes;
  char space[4];
};

struct Column {
  size_t offset, width, null_offset;
  uint8_t null_mask, length_bytes;
  Layout layout;
  Order order;
  Collation collation;
};

struct Part {
  size_t column, bytes;
  bool is_whole, is_descending;
};

struct KeyDescription {
  Slice<Part> parts;
  bool is_unique;
};

struct Description {
  Slice<Column> columns;
  Slice<KeyDescription> keys;
  KeyNumber primary, auto_increment;
  Bytes defaults;
};

struct Statement {
  uint64_t lock_timeout_seconds;
  bool is_in_transaction, has_own_snapshot, reports_waits, takes_locks;
};

struct Access {
  Reads reads;
  bool locks_gaps, skips_locked, is_copy;
};

struct Record {
  unsigned char* start;
  size_t len;
};

struct Request {
  Session* session;
  Record record;
  Access access;
  bool wants_entry_only, may_peek;
};

struct Edge {
  Bytes key;
  bool is_included;
};

struct Interval {
  uint64_t offset, step, count, max;
};

struct Sizes {
  uint64_t rows, mean_row_bytes, index_bytes, next_auto_increment, sample;
};

struct Connection {
  Session* session;
  const Waits* waits;
};

extern "C" {
Bytes fewsync_message();

Status fewsync_open(const Server*, const Startup*, Engine**);
Status fewsync_close(Engine*);
Status fewsync_sync(const Engine*);
Status fewsync_create_table(const Engine*, Bytes path, const Description*, Bytes frm_version,
                            bool is_temporary, uint64_t first_auto_increment);
Status fewsync_rename_table(const Engine*, Bytes from, Bytes to);
Status fewsync_drop_table(const Engine*, Session*, Bytes path);
Status fewsync_drop_database(const Engine*, Bytes folder);
bool fewsync_has_tables(const Engine*);
Status fewsync_has_frm_version(const Engine*, Bytes path, Bytes version);
Status fewsync_list_prepared(const Engine*, void* context, void (*visit)(void*, Bytes xid));
Status fewsync_end_prepared(const Engine*, Bytes xid, bool commits);
Status fewsync_status(const Engine*, void* context, void (*visit)(void*, Bytes name, uint64_t));

Status fewsync_begin_backup(const Engine*, Bytes to, Cut**);
Status fewsync_read_definitions(const Engine*, Cut*, Bytes data_dir);
Status fewsync_cut_backup(const Engine*, Cut*, const Bytes position[3]);
Status fewsync_store_backup(const Engine*, Cut*, size_t keep);
void fewsync_end_backup(Cut*);
Status fewsync_restored_position(const Engine*, size_t part);

Connection fewsync_connect(const Engine*, Client);
void fewsync_disconnect(Session*);
Status fewsync_cancel_wait(const Waits*);
bool fewsync_is_aborted(const Session*);
bool fewsync_has_changes(const Session*);
bool fewsync_lets_tables_go(Session*);
Status fewsync_begin_statement(Session*, const Statement*);
Status fewsync_end_statement(Session*, bool keeps_changes);
Status fewsync_take_snapshot(Session*);
Status fewsync_set_savepoint(Session*, SavepointId*);
Status fewsync_roll_back_to(Session*, SavepointId);
Status fewsync_release_savepoint(Session*, SavepointId);
Status fewsync_prepare(Session*, Bytes xid, Coordinator, uint32_t flush_setting);
void fewsync_commit_ordered(Session*);
Status fewsync_commit(Session*, uint32_t flush_setting);
Status fewsync_roll_back(Session*);

Status fewsync_open_table(const Engine*, Bytes path, const Description*, Handler**);
void fewsync_close_table(Handler*);
Status fewsync_release(Handler*, bool ends_statement);
void fewsync_rewind(Handler*, KeyNumber);
Status fewsync_seek(Handler*, Request*, KeyNumber, Seek, Bytes search, const Edge* end);
Status fewsync_step(Handler*, Request*, Direction, bool stay_in_range);
Status fewsync_complete_row(Handler*, Request*);
Status fewsync_read_at(Handler*, Request*, Bytes reference);
Status fewsync_prefetch(const Handler*, Bytes searches, size_t each);
bool fewsync_has_peeked(const Handler*);
void fewsync_pass_over_row(Handler*);
void fewsync_row_id(const Handler*, unsigned char* out);
Status fewsync_compare_rows(const Handler*, Bytes one, Bytes other, int8_t* order);
Status fewsync_insert(Handler*, Request*, KeyNumber* duplicate);
Status fewsync_update(Handler*, Request*, bool deletes, KeyNumber* duplicate);
uint64_t fewsync_reserve_auto_increment(const Handler*, const Interval*);
Status fewsync_truncate(const Handler*);
Status fewsync_sizes(const Handler*, const Session*, bool samples_anew, Sizes*);
Status fewsync_rows_per_key(const Handler*, KeyNumber, size_t parts, double*);
Status fewsync_rows_between(const Handler*, KeyNumber, const Edge* start, const Edge* end,
                            uint64_t*);
Status fewsync_check(const Handler*, Client, KeyNumber* wrong);

Status fewsync_plan_alter(const Handler*, const Description*, size_t* to_fill);
Status fewsync_begin_alter(const Handler*, const Description*, const uint64_t* next_auto_increment,
                           Alteration**);
Status fewsync_fill_indexes(Alteration*, Client, Record, KeyNumber* duplicate);
Status fewsync_commit_alter(Slice<Alteration*>, Bytes frm_version);
void fewsync_end_alter(Alteration*);
}

}  // namespace fewsync
