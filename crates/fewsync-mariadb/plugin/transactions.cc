// The server's calls on transactions, and each connection's session.

#include "plugin.h"

extern "C" int thd_need_wait_reports(const MYSQL_THD);

namespace fewsync {

// The X/Open codes for an unknown XID and for a failure.
constexpr int kXaNotFound = -4, kXaFailed = -3;

static Connection* connection_of(THD* thd) {
  return static_cast<Connection*>(thd->ha_data[hton->slot].ha_ptr);
}

Session* existing_session(THD* thd) {
  return thd && connection_of(thd) ? connection_of(thd)->session : nullptr;
}

Session* session_of(THD* thd) {
  if (!connection_of(thd)) {
    thd_set_ha_data(thd, hton, new Connection(fewsync_connect(engine, {&callbacks, thd})));
  }
  return connection_of(thd)->session;
}

static int close_connection(THD* thd) {
  if (Connection* connection = connection_of(thd)) {
    // This waits for a KILL that is using the connection.
    thd_set_ha_data(thd, hton, nullptr);
    fewsync_disconnect(connection->session);
    delete connection;
  }
  return 0;
}

static void kill_query(handlerton*, THD* thd, thd_kill_levels) {
  if (Connection* connection = connection_of(thd)) {
    log_failure("a wait goes on after KILL", fewsync_cancel_wait(connection->waits));
  }
}

static int begin_statement(THD* thd, Reads reads) {
  const Statement statement{lock_timeout_seconds(thd), thd->in_multi_stmt_transaction_mode(),
                            thd->tx_isolation <= ISO_READ_COMMITTED,
                            thd_need_wait_reports(thd) != 0, reads >= Reads::Shared};
  return error_of(thd, fewsync_begin_statement(session_of(thd), &statement));
}

int join_statement(THD* thd, Reads reads) {
  trans_register_ha(thd, false, hton, 0);
  if (thd->in_multi_stmt_transaction_mode()) trans_register_ha(thd, true, hton, 0);
  return begin_statement(thd, reads);
}

bool has_joined_statement(THD* thd) { return thd->ha_data[hton->slot].ha_info[0].is_started(); }

static int start_consistent_snapshot(THD* thd) {
  trans_register_ha(thd, true, hton, 0);
  if (int error = begin_statement(thd, Reads::Snapshot)) return error;
  // The other levels take their snapshots later, or none.
  if (thd->tx_isolation != ISO_REPEATABLE_READ) return 0;
  return error_of(thd, fewsync_take_snapshot(session_of(thd)));
}

// Under autocommit, the end of the statement is the end of the transaction.
static bool ends_transaction(THD* thd, bool all) {
  return all || !thd->in_multi_stmt_transaction_mode();
}

// An XID as it is stored: the sizes of its two parts, those parts, and its format in 8 bytes.
static std::string encode(const XID* xid) {
  std::string id{static_cast<char>(xid->gtrid_length), static_cast<char>(xid->bqual_length)};
  char format[8];
  int8store(format, xid->formatID);
  return id.append(xid->data, xid->gtrid_length + xid->bqual_length).append(format, sizeof format);
}

static bool decode(const std::string& id, XID* xid) {
  if (id.size() < 10) return false;
  const size_t gtrid = static_cast<uchar>(id[0]), bqual = static_cast<uchar>(id[1]);
  if (gtrid + bqual > XIDDATASIZE || id.size() != 10 + gtrid + bqual) return false;
  xid->set(sint8korr(&id[id.size() - 8]), &id[2], gtrid, &id[2 + gtrid], bqual);
  return true;
}

// Lets the thread pool run others during a sync, so that they can share it.
template <typename Call>
static Status while_syncing(THD* thd, Call call) {
  const bool may_sync = fewsync_has_changes(session_of(thd));
  if (may_sync) thd_wait_begin(thd, THD_WAIT_SYNC);
  const Status status = call(session_of(thd));
  if (may_sync) thd_wait_end(thd);
  return status;
}

static int prepare(THD* thd, bool all) {
  if (!ends_transaction(thd, all)) return 0;
  const std::string id = encode(thd->get_xid());
  Coordinator coordinator = tc_log == &mysql_bin_log ? Coordinator::Binlog : Coordinator::Server;
  if (thd->transaction->xid_state.is_explicit_XA()) coordinator = Coordinator::User;
  return error_of(thd, while_syncing(thd, [&](Session* session) {
                    return fewsync_prepare(session, bytes_of(id), coordinator, flush_setting());
                  }));
}

static void commit_ordered(THD* thd, bool) {
  if (Session* session = existing_session(thd)) fewsync_commit_ordered(session);
}

static int commit(THD* thd, bool all) {
  if (!ends_transaction(thd, all)) {
    return error_of(thd, fewsync_end_statement(session_of(thd), true));
  }
  return error_of(thd, while_syncing(thd, [](Session* session) {
                    return fewsync_commit(session, flush_setting());
                  }));
}

static int rollback(THD* thd, bool all) {
  Session* session = session_of(thd);
  return error_of(thd, ends_transaction(thd, all) ? fewsync_roll_back(session)
                                                  : fewsync_end_statement(session, false));
}

// The server does not align the space that it keeps for each savepoint.
static int savepoint_set(THD* thd, void* space) {
  SavepointId id = 0;
  const Status status = fewsync_set_savepoint(session_of(thd), &id);
  int8store(static_cast<uchar*>(space), id);
  return error_of(thd, status);
}

static int savepoint_rollback(THD* thd, void* space) {
  const SavepointId id = uint8korr(static_cast<uchar*>(space));
  return error_of(thd, fewsync_roll_back_to(session_of(thd), id));
}

// mariadb-dump rolls back to a savepoint after each table, so that DDL on it need not wait.
static bool lets_tables_go(THD* thd) { return fewsync_lets_tables_go(session_of(thd)); }

static int savepoint_release(THD* thd, void* space) {
  const SavepointId id = uint8korr(static_cast<uchar*>(space));
  return error_of(thd, fewsync_release_savepoint(session_of(thd), id));
}

// Once it is notified, the server may forget the part of the binlog that could settle a prepare.
static void commit_checkpoint_request(void* cookie) {
  if (!log_failure("the binlog is kept for recovery", fewsync_sync(engine))) {
    commit_checkpoint_notify_ha(cookie);
  }
}

// In the order of their bytes.
static std::vector<std::string> prepared_ids() {
  std::vector<std::string> ids;
  const auto add = [](void* ids, Bytes id) {
    static_cast<std::vector<std::string>*>(ids)->push_back(text_of(id));
  };
  log_failure("cannot list the prepared transactions", fewsync_list_prepared(engine, &ids, add));
  return ids;
}

// The server calls it again for as long as it fills the list.
static int recover(XID* list, uint room) {
  static std::string last_listed;
  uint count = 0;
  for (const std::string& id : prepared_ids()) {
    if (id <= last_listed) continue;
    if (!decode(id, &list[count])) {
      sql_print_error("FEWSYNC: a prepared transaction has no valid XID, and keeps its locks");
    } else if (++count == room) {
      last_listed = id;
      return count;
    }
  }
  last_listed.clear();
  return count;
}

template <bool commits>
static int end_by_xid(XID* xid) {
  Status status = fewsync_end_prepared(engine, bytes_of(encode(xid)), commits);
  if (status == Status::NotFound) {
    // The server takes two XIDs that differ only in their format for the same.
    for (const std::string& id : prepared_ids()) {
      XID stored;
      if (decode(id, &stored) && stored.eq(xid)) {
        status = fewsync_end_prepared(engine, bytes_of(id), commits);
      }
    }
  }
  if (status == Status::NotFound) return kXaNotFound;
  if (!log_failure("cannot end a prepared transaction", status)) return 0;
  // XA COMMIT looks only at whether an error was raised.
  if (current_thd) error_of(current_thd, status);
  return kXaFailed;
}

#if FEWSYNC_FOR_11_8
template <auto call>
constexpr auto from_server = call;
#else
template <auto call>
constexpr auto from_server = [](handlerton*, auto... arguments) { return call(arguments...); };
#endif

void set_transaction_calls(handlerton* calls) {
  calls->close_connection = from_server<close_connection>;
  calls->kill_query = kill_query;
  calls->start_consistent_snapshot = from_server<start_consistent_snapshot>;
  calls->prepare = from_server<prepare>;
  calls->commit_ordered = from_server<commit_ordered>;
  calls->commit = from_server<commit>;
  calls->rollback = from_server<rollback>;
  calls->savepoint_offset = sizeof(SavepointId);
  calls->savepoint_set = from_server<savepoint_set>;
  calls->savepoint_rollback = from_server<savepoint_rollback>;
  calls->savepoint_rollback_can_release_mdl = from_server<lets_tables_go>;
  calls->savepoint_release = from_server<savepoint_release>;
  calls->commit_checkpoint_request = commit_checkpoint_request;
  calls->recover = from_server<recover>;
  calls->commit_by_xid = from_server<end_by_xid<true>>;
  calls->rollback_by_xid = from_server<end_by_xid<false>>;
}

}  // namespace fewsync
