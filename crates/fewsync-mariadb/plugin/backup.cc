// Takes a backup under the server's backup locks, which hold commits back only for a snapshot.

#include "plugin.h"

#include <rpl_mi.h>
#include <sql_parse.h>
#include <sql_repl.h>

#include <memory>

namespace fewsync {

static thread_local bool is_backing_up;

// mariadb-backup begins with this, and would then copy the tables' definitions without their rows.
void prepare_for_backup() {
  if (is_backing_up || allows_backup_stage(current_thd) || !fewsync_has_tables(engine)) return;
  my_printf_error(ER_NOT_SUPPORTED_YET,
                  "mariadb-backup cannot copy FEWSYNC tables: set fewsync_backup_to. "
                  "For a snapshot of the whole data directory, set fewsync_allow_backup_stage",
                  MYF(0));
}

static const char* reason_to_refuse(THD* thd, std::string& dir) {
  // Others might wait for those locks while the backup waits for them.
  if (thd->in_active_multi_stmt_transaction() || thd->mdl_context.has_locks()) {
    return "a backup needs a connection that has no transaction and no locks";
  }
  if (dir.size() >= FN_REFLEN - 1) return "the path for the backup is too long";
  if (dir[0] != '/' || dir.find('\0') != dir.npos) return "a backup needs an absolute path";
  if (test_if_data_home_dir(dir.c_str())) return "a backup must lie outside the data directory";
  if (opt_secure_file_priv && !is_secure_file_path(dir.data())) {
    return "secure_file_priv does not allow that path";
  }
  return nullptr;
}

static bool cut_at_binlog_position(THD* thd, Cut* cut, std::vector<std::string>* warnings) {
  std::string file, offset;
  if (mysql_bin_log.is_open()) {
    LOG_INFO end;
    mysql_bin_log.get_current_log(&end);
    file = end.log_file_name + dirname_length(end.log_file_name);
    offset = std::to_string(end.pos);
  }
  String gtid;
  // A replica notes a GTID only after its commit, so the data may be one ahead. The server refuses
  // this word as a position.
  if (any_slave_sql_running(false)) {
    gtid.set(STRING_WITH_LEN("unknown"), &my_charset_bin);
    warnings->push_back("the backup has no GTID; run STOP SLAVE SQL_THREAD first to get one");
  } else if (rpl_append_gtid_state(&gtid, true)) {
    my_error(ER_OUT_OF_RESOURCES, MYF(0));
    return true;
  }
  const Bytes position[] = {bytes_of(file.c_str()), bytes_of(offset.c_str()),
                            bytes_of(gtid.c_ptr_safe())};
  return error_of(thd, fewsync_cut_backup(engine, cut, position));
}

static bool gather(THD* thd, Cut* cut, std::vector<std::string>* warnings) {
  if (run_backup_stage(thd, BACKUP_START) || run_backup_stage(thd, BACKUP_WAIT_FOR_FLUSH) ||
      error_of(thd, fewsync_read_definitions(engine, cut, bytes_of(mysql_real_data_home)))) {
    return true;
  }
  if (fewsync_message().len) warnings->push_back(text_of(fewsync_message()));
  return run_backup_stage(thd, BACKUP_LOCK_COMMIT) || cut_at_binlog_position(thd, cut, warnings);
}

bool back_up(THD* thd, std::string dir, size_t keep) {
  if (const char* reason = reason_to_refuse(thd, dir)) {
    my_printf_error(ER_WRONG_VALUE_FOR_VAR, "FEWSYNC: %s", MYF(0), reason);
    return true;
  }
  Cut* begun = nullptr;
  if (error_of(thd, fewsync_begin_backup(engine, bytes_of(dir.c_str()), &begun))) return true;
  const std::unique_ptr<Cut, void (*)(Cut*)> cut(begun, fewsync_end_backup);

  std::vector<std::string> warnings;
  is_backing_up = true;
  const bool has_failed = gather(thd, cut.get(), &warnings);
  is_backing_up = false;
  backup_end(thd);
  if (has_failed || error_of(thd, fewsync_store_backup(engine, cut.get(), keep))) return true;

  const std::string done = text_of(fewsync_message());
  sql_print_information("FEWSYNC: %s: %s", dir.c_str(), done.c_str());
  push_warning(thd, Sql_condition::WARN_LEVEL_NOTE, ER_GET_ERRMSG, done.c_str());
  for (const std::string& warning : warnings) {
    push_warning(thd, Sql_condition::WARN_LEVEL_WARN, ER_GET_ERRMSG, warning.c_str());
  }
  return false;
}

}  // namespace fewsync
