// Declares the plugin, with its variables, its errors, and what the Rust half may call.

#include "handler.h"

#include <mysql/plugin.h>
#include <sql_table.h>

extern "C" int thd_rpl_deadlock_check(MYSQL_THD, MYSQL_THD holder);
void ignore_db_dirs_append(const char* name);

namespace fewsync {

handlerton* hton;
Engine* engine;

// In the server's data directory. No database's folder can have this name.
constexpr char kFolder[] = "#fewsync";

static size_t memory_bytes;
static MYSQL_SYSVAR_SIZE_T(memory, memory_bytes, PLUGIN_VAR_RQCMDARG | PLUGIN_VAR_READONLY,
                           "Bytes for the cache and for changes that await a checkpoint", nullptr,
                           nullptr, 128 << 20, 1 << 20, SIZE_T_MAX, 1);

static uint flush_log_at_trx_commit;
static MYSQL_SYSVAR_UINT(flush_log_at_trx_commit, flush_log_at_trx_commit, PLUGIN_VAR_OPCMDARG,
                         "What a commit waits for. 1 or 3: a sync. 2: a write. 0: nothing. "
                         "With 0 and 2 the log is synced each second",
                         nullptr, nullptr, 1, 0, 3, 0);

// In InnoDB's order, so that its numbers mean the same.
static const char* flush_methods[] = {"fsync",    "O_DSYNC",           "littlesync", "nosync",
                                      "O_DIRECT", "O_DIRECT_NO_FSYNC", nullptr};
static TYPELIB flush_method_list = [] {
  TYPELIB list{};
  list.count = array_elements(flush_methods) - 1;
  list.type_names = flush_methods;
  return list;
}();
static ulong flush_method;
static MYSQL_SYSVAR_ENUM(flush_method, flush_method, PLUGIN_VAR_RQCMDARG | PLUGIN_VAR_READONLY,
                         "How files are written and synced", nullptr, nullptr, 4,
                         &flush_method_list);

static MYSQL_THDVAR_ULONG(lock_wait_timeout, PLUGIN_VAR_RQCMDARG,
                          "Seconds that a statement waits for a row's lock", nullptr, nullptr, 50,
                          0, 100000000, 0);

static MYSQL_THDVAR_BOOL(
    allow_backup_stage, PLUGIN_VAR_OPCMDARG,
    "Allow BACKUP STAGE, for a tool that takes a snapshot of the whole data directory", nullptr,
    nullptr, false);

static uint backups_to_keep;
static MYSQL_SYSVAR_UINT(backups_to_keep, backups_to_keep, PLUGIN_VAR_RQCMDARG,
                         "How many backups a new one leaves in its folder. 0 keeps all", nullptr,
                         nullptr, 0, 0, UINT_MAX, 0);

// The check does the work, since only that can fail, and runs without the lock on all variables.
static int check_backup_to(THD* thd, st_mysql_sys_var*, void* save, st_mysql_value* value) {
  char buffer[FN_REFLEN];
  int len = sizeof buffer;
  const char* dir = value->val_str(value, buffer, &len);
  *static_cast<const char**>(save) = nullptr;
  return back_up(thd, dir ? std::string(dir, len) : "", backups_to_keep);
}

static char* backup_to;
static MYSQL_SYSVAR_STR(backup_to, backup_to, PLUGIN_VAR_NOCMDOPT | PLUGIN_VAR_MEMALLOC,
                        "Setting it adds a backup to that folder", check_backup_to, nullptr,
                        nullptr);

static char* restore_from;
static MYSQL_SYSVAR_STR(restore_from, restore_from, PLUGIN_VAR_RQCMDARG | PLUGIN_VAR_READONLY,
                        "A folder of backups, of which one is restored at this start", nullptr,
                        nullptr, nullptr);

static ulonglong restore_number;
static MYSQL_SYSVAR_ULONGLONG(restore_number, restore_number,
                              PLUGIN_VAR_RQCMDARG | PLUGIN_VAR_READONLY,
                              "The backup to restore. 0 is the newest", nullptr, nullptr, 0, 0,
                              ULONGLONG_MAX, 0);

static char* restored_position[3];
constexpr int kOnlyShown = PLUGIN_VAR_NOCMDOPT | PLUGIN_VAR_READONLY;
static MYSQL_SYSVAR_STR(restored_binlog_file, restored_position[0], kOnlyShown,
                        "The binlog at the restored backup", nullptr, nullptr, nullptr);
static MYSQL_SYSVAR_STR(restored_binlog_position, restored_position[1], kOnlyShown,
                        "The offset in that binlog", nullptr, nullptr, nullptr);
static MYSQL_SYSVAR_STR(restored_gtid, restored_position[2], kOnlyShown,
                        "gtid_current_pos at the restored backup", nullptr, nullptr, nullptr);

static st_mysql_sys_var* variables[] = {MYSQL_SYSVAR(allow_backup_stage),
                                        MYSQL_SYSVAR(backup_to),
                                        MYSQL_SYSVAR(backups_to_keep),
                                        MYSQL_SYSVAR(flush_log_at_trx_commit),
                                        MYSQL_SYSVAR(flush_method),
                                        MYSQL_SYSVAR(lock_wait_timeout),
                                        MYSQL_SYSVAR(memory),
                                        MYSQL_SYSVAR(restore_from),
                                        MYSQL_SYSVAR(restore_number),
                                        MYSQL_SYSVAR(restored_binlog_file),
                                        MYSQL_SYSVAR(restored_binlog_position),
                                        MYSQL_SYSVAR(restored_gtid),
                                        nullptr};

bool allows_backup_stage(THD* thd) { return THDVAR(thd, allow_backup_stage); }

uint flush_setting() { return flush_log_at_trx_commit; }

// NOWAIT and WAIT reach an engine other than InnoDB only as the server's lock_wait_timeout.
ulong lock_timeout_seconds(THD* thd) {
  return std::min(THDVAR(thd, lock_wait_timeout), thd->variables.lock_wait_timeout);
}

const Server callbacks{
    [](Bytes message) { sql_print_error("FEWSYNC: %s", text_of(message).c_str()); },
    [](Bytes table, char* out) -> size_t {
      return tablename_to_filename(text_of(table).c_str(), out, kFileNameBytes);
    },
    [](CHARSET_INFO* charset, uint32_t level, Bytes text, uchar* out, size_t room) -> size_t {
      // The Big5 collations compare by code, although their own weights count strokes.
      const bool is_big5 = charset->mbmaxlen == 2 && !strcmp(charset->cs_name.str, "big5");
      const auto weigh = (is_big5 ? &my_charset_big5_bin : charset)->coll->strnxfrm;
      return weigh(charset, out, room, static_cast<uint>(room), text.start, text.len, level);
    },
    [](CHARSET_INFO* charset, Bytes text, size_t characters) {
      return charset->charpos(text.start, text.start + text.len, characters);
    },
    [](THD* thd) { return thd_kill_level(thd) != THD_IS_NOT_KILLED; },
    [](THD* thd, bool is_waiting) {
      is_waiting ? thd_wait_begin(thd, THD_WAIT_ROW_LOCK) : thd_wait_end(thd);
    },
    [](THD* thd, THD* holder) { thd_rpl_deadlock_check(thd, holder); },
};

bool log_failure(const char* what, Status status) {
  if (status == Status::Ok) return false;
  sql_print_error("FEWSYNC: %s: %s", what, text_of(fewsync_message()).c_str());
  return true;
}

// A client sees the first error of a statement, so this one and not the server's own for `code`.
static int raise(uint sql_error, int code, myf flags) {
  my_printf_error(sql_error, "FEWSYNC: %s", flags, text_of(fewsync_message()).c_str());
  return code;
}

int error_of(THD* thd, Status status) {
  if (status == Status::Ok) return 0;
  if (status >= Status::Deadlock) {
    const Session* session = existing_session(thd);
    if (session && fewsync_is_aborted(session)) thd->mark_transaction_to_rollback(true);
  }
  switch (status) {
    case Status::NotFound:
      return HA_ERR_KEY_NOT_FOUND;
    case Status::Unchanged:
      return HA_ERR_RECORD_IS_THE_SAME;
    case Status::Duplicate:
      return HA_ERR_FOUND_DUPP_KEY;
    case Status::NoSuchTable:
      return HA_ERR_NO_SUCH_TABLE;
    case Status::TableExists:
      return HA_ERR_TABLE_EXIST;
    case Status::NewerThanSnapshot:
      return HA_ERR_TABLE_DEF_CHANGED;
    case Status::Deadlock:
      return HA_ERR_LOCK_DEADLOCK;
    case Status::LockTimeout:
      // As with InnoDB, the whole statement then fails even if a stored function has a handler.
      if (thd) thd->mark_transaction_to_rollback(false);
      return HA_ERR_LOCK_WAIT_TIMEOUT;
    case Status::Killed:
      return HA_ERR_ABORTED_BY_USER;
    case Status::Full:
      return raise(ER_RECORD_FILE_FULL, HA_ERR_RECORD_FILE_FULL, MYF(0));
    case Status::Damaged:
      return raise(ER_TABLE_CORRUPT, HA_ERR_TABLE_CORRUPT, MYF(ME_ERROR_LOG));
    case Status::Refused:
      return raise(ER_GET_ERRMSG, HA_ERR_GENERIC, MYF(0));
    default:
      return raise(ER_GET_ERRMSG, HA_ERR_INTERNAL_ERROR, MYF(ME_ERROR_LOG));
  }
}

using Figures = std::vector<std::pair<const char*, ulonglong>>;

static Status read_figures(Figures* figures) {
  return fewsync_status(engine, figures, [](void* figures, Bytes name, uint64_t value) {
    static_cast<Figures*>(figures)->emplace_back(reinterpret_cast<const char*>(name.start), value);
  });
}

static int show_figures(THD* thd, SHOW_VAR* out, void*, system_status_var*, enum_var_type) {
  Figures figures;
  if (engine) log_failure("cannot read the status", read_figures(&figures));
  auto* list = static_cast<SHOW_VAR*>(thd_calloc(thd, (figures.size() + 1) * sizeof(SHOW_VAR)));
  for (size_t at = 0; list && at < figures.size(); at++) {
    void* value = thd->memdup(&figures[at].second, sizeof(ulonglong));
    if (!value) break;
    list[at] = {figures[at].first, value, SHOW_ULONGLONG};
  }
  *out = {out->name, list, list ? SHOW_ARRAY : SHOW_UNDEF};
  return 0;
}

static SHOW_VAR status_variables[] = {{"Fewsync", reinterpret_cast<void*>(show_figures), SHOW_FUNC},
                                      {nullptr, nullptr, SHOW_UNDEF}};

static bool show_status(handlerton*, THD* thd, stat_print_fn* print, ha_stat_type type) {
  if (type != HA_ENGINE_STATUS) return false;
  Figures figures;
  if (error_of(thd, read_figures(&figures))) return true;
  const auto print_line = [&](const char* name, const std::string& value) {
    return print(thd, STRING_WITH_LEN("FEWSYNC"), name, strlen(name), value.data(), value.size());
  };
  bool has_failed = print_line("last_background_error", text_of(fewsync_message()));
  for (const auto& [name, value] : figures) has_failed |= print_line(name, std::to_string(value));
  return has_failed;
}

static bool read_restored_position() {
  static std::string texts[array_elements(restored_position)];
  for (size_t part = 0; part < array_elements(texts); part++) {
    const Status status = fewsync_restored_position(engine, part);
    if (status == Status::NotFound) continue;
    if (log_failure("cannot read the position of the restored backup", status)) return true;
    texts[part] = text_of(fewsync_message());
    restored_position[part] = texts[part].data();
  }
  return false;
}

static int start(void* plugin) {
  // The server chooses once, at its start, whether to commit in two phases.
  if (mysqld_server_started) {
    my_printf_error(ER_CANT_INITIALIZE_UDF,
                    "FEWSYNC must be loaded when the server starts: set plugin_load_add=ha_fewsync",
                    MYF(0));
    return 1;
  }
  const Startup startup{bytes_of(mysql_real_data_home),
                        bytes_of(kFolder),
                        bytes_of(restore_from ? restore_from : ""),
                        bytes_of(flush_methods[flush_method]),
                        memory_bytes,
                        restore_number};
  if (log_failure("cannot start", fewsync_open(&callbacks, &startup, &engine))) return 1;
  const std::string warning = text_of(fewsync_message());
  if (!warning.empty()) sql_print_warning("FEWSYNC: %s", warning.c_str());
  if (read_restored_position()) return 1;
  if (restore_from && *restore_from) {
    sql_print_information("FEWSYNC: restored a backup from %s, GTID '%s'", restore_from,
                          restored_position[2]);
  }
  ignore_db_dirs_append(kFolder);

  hton = static_cast<handlerton*>(plugin);
  hton->flags = HTON_SUPPORTS_EXTENDED_KEYS;
  hton->create = [](handlerton* hton, TABLE_SHARE* share, MEM_ROOT* memory) -> handler* {
    return new (memory) ha_fewsync(hton, share);
  };
  hton->drop_database = [](handlerton*, char* folder) {
    log_failure("a dropped database keeps tables", fewsync_drop_database(engine, bytes_of(folder)));
  };
  // Zero says that an ALTER TABLE in place was committed before the crash.
  hton->check_version = [](handlerton*, const char* path, const LEX_CUSTRING* version, ulonglong) {
    return fewsync_has_frm_version(engine, bytes_of(path), bytes_of(*version)) == Status::Ok ? 0
                                                                                             : 1;
  };
  hton->flush_logs = [](handlerton*) { return error_of(current_thd, fewsync_sync(engine)) != 0; };
  hton->prepare_for_backup = prepare_for_backup;
  hton->show_status = show_status;
  set_transaction_calls(hton);
  set_optimizer_costs(hton);
  return 0;
}

static int stop(void*) {
  return engine && log_failure("closing failed", fewsync_close(std::exchange(engine, nullptr)));
}

static st_mysql_storage_engine descriptor{MYSQL_HANDLERTON_INTERFACE_VERSION};

}  // namespace fewsync

// clang-format off
maria_declare_plugin(fewsync) {
  MYSQL_STORAGE_ENGINE_PLUGIN,
  &fewsync::descriptor,
  "FEWSYNC",
  "The fewsync project",
  "Transactions and row locks, on an LSM tree with few device flushes",
  PLUGIN_LICENSE_GPL,
  fewsync::start,
  fewsync::stop,
  0x0001,
  fewsync::status_variables,
  fewsync::variables,
  "0.1",
  MariaDB_PLUGIN_MATURITY_ALPHA
}
maria_declare_plugin_end;
// clang-format on
