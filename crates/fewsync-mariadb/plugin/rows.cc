// A handler's locks, reads and writes.

#include "handler.h"

namespace fewsync {

// Whether the statement copies a table's rows into a new one.
static bool is_ddl(const THD* thd) {
  switch (thd->lex->sql_command) {
    case SQLCOM_ALTER_TABLE:
    case SQLCOM_CREATE_INDEX:
    case SQLCOM_DROP_INDEX:
    case SQLCOM_OPTIMIZE:
    case SQLCOM_REPAIR:
      return true;
    default:
      return false;
  }
}

// It locks what InnoDB would. So the sources of a write are locked, unless the isolation level
// already keeps the statement itself out of the binlog.
static Reads reads_of(THD* thd, thr_lock_type lock) {
  if (lock >= TL_FIRST_WRITE) return Reads::Exclusive;
  if (lock == TL_READ_WITH_SHARED_LOCKS || lock == TL_READ_SKIP_LOCKED) return Reads::Shared;
  const bool is_in_transaction = thd->in_multi_stmt_transaction_mode();
  if (is_in_transaction && thd->tx_isolation == ISO_SERIALIZABLE) return Reads::Shared;
  switch (thd->lex->sql_command) {
    case SQLCOM_SELECT:
      if (lock == TL_READ_NO_INSERT) return Reads::Shared;
      // Stored functions may write, and the statement must then see that.
      if (is_in_transaction || thd->locked_tables_mode || thd->lex->requires_prelocking()) {
        return Reads::Snapshot;
      }
      return Reads::Committed;
    case SQLCOM_ANALYZE:
    case SQLCOM_CHECKSUM:
    case SQLCOM_HA_READ:
      return Reads::Snapshot;
    case SQLCOM_CREATE_TABLE:
    case SQLCOM_INSERT_SELECT:
    case SQLCOM_REPLACE_SELECT:
    case SQLCOM_UPDATE:
      return thd->tx_isolation <= ISO_READ_COMMITTED ? Reads::Snapshot : Reads::Shared;
    default:
      return Reads::Shared;
  }
}

int ha_fewsync::begin_statement(THD* thd, thr_lock_type lock) {
  // The server checks such keys by reading them, which is safe only if that locks the gaps.
  const bool server_checks_keys = table_share->long_unique_table || table_share->period.unique_keys;
  access_.reads = reads_of(thd, lock);
  access_.is_copy = is_ddl(thd);
  access_.locks_gaps =
      thd->tx_isolation > ISO_READ_COMMITTED || access_.is_copy || server_checks_keys;
  access_.skips_locked = lock == TL_READ_SKIP_LOCKED || lock == TL_WRITE_SKIP_LOCKED;
  return join_statement(thd, access_.reads);
}

THR_LOCK_DATA** ha_fewsync::store_lock(THD*, THR_LOCK_DATA** to, thr_lock_type lock) {
  if (lock != TL_IGNORE && lock != TL_UNLOCK) stored_lock_ = lock;
  return to;
}

int ha_fewsync::external_lock(THD* thd, int lock) {
  if (lock == F_UNLCK) return error_of(thd, fewsync_release(handler_, false));
  // The server locks a table that it has just created without a call of store_lock.
  if (lock == F_WRLCK && stored_lock_ < TL_FIRST_WRITE) stored_lock_ = TL_WRITE;
  return is_clone_ ? join_statement(thd, access_.reads) : begin_statement(thd, stored_lock_);
}

int ha_fewsync::start_stmt(THD* thd, thr_lock_type lock) { return begin_statement(thd, lock); }

int ha_fewsync::extra(ha_extra_function operation) {
  if (operation == HA_EXTRA_KEYREAD) reads_only_key_ = true;
  if (operation == HA_EXTRA_NO_KEYREAD) reads_only_key_ = false;
  return 0;
}

int ha_fewsync::reset() {
  reads_only_key_ = may_peek_ = false;
  return handler_ ? error_of(ha_thd(), fewsync_release(handler_, true)) : 0;
}

template <typename Call>
int ha_fewsync::with_request(const uchar* record, Call call) {
  THD* thd = ha_thd();
  // Some statements commit halfway, and nothing would end a transaction that began after that.
  if (!has_joined_statement(thd)) {
    if (int error = join_statement(thd, access_.reads)) return error;
  }
  Request request{
      session_of(thd), {const_cast<uchar*>(record), table_share->reclength}, access_, false, false};
  return error_of(thd, call(&request));
}

// Makes the first read, and goes on past the entries that fail the pushed condition.
template <typename Call>
int ha_fewsync::read_index(uchar* record, Direction direction, bool stay_in_range,
                           Call first_read) {
  const bool filters = pushed_idx_cond && pushed_idx_cond_keyno == active_index;
  // An exclusive lock must cover the row as well.
  const bool needs_row = !reads_only_key_ || access_.reads == Reads::Exclusive;
  return with_request(record, [&](Request* request) {
    request->wants_entry_only = filters || !needs_row;
    Status status = first_read(request);
    for (; filters && status == Status::Ok;
         status = fewsync_step(handler_, request, direction, stay_in_range)) {
      const check_result_t verdict = handler_index_cond_check(this);
      if (verdict == CHECK_NEG) continue;
      if (verdict == CHECK_ABORTED_BY_USER) return Status::Killed;
      if (verdict != CHECK_POS) return Status::NotFound;
      status = needs_row ? fewsync_complete_row(handler_, request) : Status::Ok;
      if (status != Status::NotFound) break;
    }
    return status;
  });
}

static int as_end_of_file(int error) {
  return error == HA_ERR_KEY_NOT_FOUND ? HA_ERR_END_OF_FILE : error;
}

int ha_fewsync::seek(uchar* record, Seek seek, Bytes key) {
  const Edge end = end_of(is_in_range_ ? end_range : nullptr);
  equal_key_bytes_ = seek == Seek::FirstEqual ? key.len : 0;
  const Direction direction = seek >= Seek::LastEqual ? Direction::Backward : Direction::Forward;
  return read_index(record, direction, true, [&](Request* request) {
    return fewsync_seek(handler_, request, active_index, seek, key, &end);
  });
}

int ha_fewsync::step(uchar* record, Direction direction, bool stay_in_range) {
  if (!stay_in_range) equal_key_bytes_ = 0;
  return as_end_of_file(read_index(record, direction, stay_in_range, [&](Request* request) {
    return fewsync_step(handler_, request, direction, stay_in_range);
  }));
}

int ha_fewsync::index_init(uint key, bool) {
  active_index = key;
  equal_key_bytes_ = 0;
  fewsync_rewind(handler_, key);
  return 0;
}

int ha_fewsync::index_end() {
  active_index = MAX_KEY;
  in_range_check_pushed_down = false;
  return rnd_end();
}

int ha_fewsync::index_read_map(uchar* record, const uchar* key, key_part_map parts,
                               ha_rkey_function how) {
  const Bytes search{key, key ? calculate_key_len(table, active_index, key, parts) : 0};
  switch (how) {
    case HA_READ_KEY_EXACT:
    case HA_READ_PREFIX:
      return seek(record, Seek::FirstEqual, search);
    case HA_READ_KEY_OR_NEXT:
      return seek(record, Seek::FirstFrom, search);
    case HA_READ_AFTER_KEY:
      return seek(record, Seek::FirstAfter, search);
    case HA_READ_PREFIX_LAST:
      return seek(record, Seek::LastEqual, search);
    case HA_READ_KEY_OR_PREV:
    case HA_READ_PREFIX_LAST_OR_PREV:
      return seek(record, Seek::LastUpTo, search);
    case HA_READ_BEFORE_KEY:
      return seek(record, Seek::LastBefore, search);
    default:
      return HA_ERR_UNSUPPORTED;
  }
}

int ha_fewsync::index_read_last_map(uchar* record, const uchar* key, key_part_map parts) {
  return index_read_map(record, key, parts, HA_READ_PREFIX_LAST);
}

int ha_fewsync::index_first(uchar* record) {
  return as_end_of_file(seek(record, Seek::FirstFrom, {}));
}

int ha_fewsync::index_last(uchar* record) {
  return as_end_of_file(seek(record, Seek::LastUpTo, {}));
}

int ha_fewsync::index_next(uchar* record) {
  // After a search for equal entries, the Rust half knows only where those end.
  return step(record, Direction::Forward, is_in_range_ && !equal_key_bytes_);
}

int ha_fewsync::index_next_same(uchar* record, const uchar* key, uint key_bytes) {
  if (key_bytes && key_bytes == equal_key_bytes_) return step(record, Direction::Forward, true);
  return handler::index_next_same(record, key, key_bytes);
}

int ha_fewsync::index_prev(uchar* record) { return step(record, Direction::Backward, false); }

int ha_fewsync::read_range_first(const key_range* start, const key_range* end, bool is_equal,
                                 bool sorted) {
  is_in_range_ = true;
  const int error = handler::read_range_first(start, end, is_equal, sorted);
  is_in_range_ = false;
  return error;
}

int ha_fewsync::read_range_next() {
  is_in_range_ = true;
  const int error = handler::read_range_next();
  is_in_range_ = false;
  return error;
}

// The first rows of a list of primary keys, as in `id IN (...)`, are read from the disk together.
int ha_fewsync::multi_range_read_init(RANGE_SEQ_IF* ranges, void* context, uint count, uint mode,
                                      HANDLER_BUFFER* buffer) {
  // A LIMIT may end the statement early, and a small cache would lose more before their use.
  constexpr uint kMostRows = 64;
  if (count > 1 && active_index == table_share->primary_key && !has_hidden_key()) {
    std::string keys;
    KEY_MULTI_RANGE range;
    const range_seq_t cursor = ranges->init(context, count, mode);
    for (uint seen = 0; seen < kMostRows && !ranges->next(cursor, &range); seen++) {
      if ((range.range_flag & EQ_RANGE) && range.start_key.length == ref_length) {
        keys.append(reinterpret_cast<const char*>(range.start_key.key), ref_length);
      }
    }
    if (!keys.empty()) {
      const Status status = fewsync_prefetch(handler_, bytes_of(keys), ref_length);
      if (int error = error_of(ha_thd(), status)) return error;
    }
  }
  return handler::multi_range_read_init(ranges, context, count, mode, buffer);
}

Item* ha_fewsync::idx_cond_push(uint key, Item* condition) {
  pushed_idx_cond = condition;
  pushed_idx_cond_keyno = key;
  in_range_check_pushed_down = true;
  return nullptr;
}

int ha_fewsync::rnd_init(bool) {
  fewsync_rewind(handler_, kNoKey);
  return 0;
}

int ha_fewsync::rnd_end() { return error_of(ha_thd(), fewsync_release(handler_, false)); }

int ha_fewsync::rnd_next(uchar* record) {
  return as_end_of_file(with_request(record, [&](Request* request) {
    request->may_peek = may_peek_;
    return fewsync_step(handler_, request, Direction::Forward, false);
  }));
}

int ha_fewsync::rnd_pos(uchar* record, uchar* reference) {
  return with_request(record, [&](Request* request) {
    return fewsync_read_at(handler_, request, {reference, ref_length});
  });
}

void ha_fewsync::position(const uchar* record) {
  if (has_hidden_key()) return fewsync_row_id(handler_, ref);
  // The server also compares references as bytes, so none of those may be left to chance.
  memset(ref, 0, ref_length);
  key_copy(ref, record, &table->key_info[table_share->primary_key], ref_length);
}

int ha_fewsync::cmp_ref(const uchar* one, const uchar* other) {
  if (has_hidden_key()) return memcmp(one, other, ref_length);
  int8_t order = 0;
  error_of(ha_thd(),
           fewsync_compare_rows(handler_, {one, ref_length}, {other, ref_length}, &order));
  return order;
}

int ha_fewsync::write_row(const uchar* record) {
  if (table->next_number_field && record == table->record[0]) {
    if (int error = update_auto_increment()) return error;
  }
  return with_request(
      record, [&](Request* request) { return fewsync_insert(handler_, request, &duplicate_); });
}

int ha_fewsync::update_row(const uchar*, const uchar* record) {
  return with_request(record, [&](Request* request) {
    return fewsync_update(handler_, request, false, &duplicate_);
  });
}

int ha_fewsync::delete_row(const uchar* record) {
  return with_request(record, [&](Request* request) {
    return fewsync_update(handler_, request, true, &duplicate_);
  });
}

// A statement that does not know its number of rows comes back for more values, and others may take
// some in between. A replica could not repeat that.
bool ha_fewsync::autoinc_lock_mode_stmt_unsafe() const {
  const enum_sql_command command = ha_thd()->lex->sql_command;
  return command == SQLCOM_INSERT_SELECT || command == SQLCOM_REPLACE_SELECT ||
         command == SQLCOM_LOAD || command == SQLCOM_CREATE_TABLE;
}

void ha_fewsync::get_auto_increment(ulonglong offset, ulonglong step, ulonglong count,
                                    ulonglong* first, ulonglong* reserved) {
  *reserved = std::max(count, 1ULL);
  const Interval wanted{offset, step, *reserved,
                        table->found_next_number_field->get_max_int_value()};
  *first = fewsync_reserve_auto_increment(handler_, &wanted);
}

}  // namespace fewsync
