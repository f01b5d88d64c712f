// A handler's DDL, statistics and upkeep.

#include "handler.h"

#include <sql_table.h>

namespace fewsync {

// The optimizer's costs are made for InnoDB's pages, and for what it adds to each row in them.
constexpr uint kPageBytes = 16384;
constexpr uint kRowOverheadBytes = 20;

#if FEWSYNC_FOR_11_8
// A copying ALTER TABLE locks the rows that it reads, so others cannot write beside it.
constexpr handler::Table_flags kVersionFlags = HA_NO_ONLINE_ALTER;
#else
constexpr handler::Table_flags kVersionFlags = 0;
#endif

handler::Table_flags ha_fewsync::table_flags() const {
  const Table_flags flags = HA_BINLOG_ROW_CAPABLE | HA_CAN_INDEX_BLOBS | HA_CAN_ONLINE_BACKUPS |
                            HA_CAN_SKIP_LOCKED | HA_CAN_SQL_HANDLER | HA_CAN_VIRTUAL_COLUMNS |
                            HA_CONCURRENT_OPTIMIZE | HA_NULL_IN_KEY | HA_ONLINE_ANALYZE |
                            HA_PARTIAL_COLUMN_READ | HA_PRIMARY_KEY_IN_READ_INDEX |
                            HA_PRIMARY_KEY_REQUIRED_FOR_POSITION | HA_REC_NOT_IN_SEQ |
                            HA_TABLE_SCAN_ON_INDEX | kVersionFlags;
  // Without locks on gaps, a replica that ran the statement again could get other rows.
  const THD* thd = ha_thd();
  return thd && thd->tx_isolation <= ISO_READ_COMMITTED ? flags : flags | HA_BINLOG_STMT_CAPABLE;
}

ulong ha_fewsync::index_flags(uint key, uint, bool) const {
  return HA_READ_NEXT | HA_READ_PREV | HA_READ_ORDER | HA_READ_RANGE | HA_KEYREAD_ONLY |
         (key == table_share->primary_key ? HA_CLUSTERED_INDEX : HA_DO_INDEX_COND_PUSHDOWN);
}

// The server would pass over these in silence.
static const char* unsupported_clause(const HA_CREATE_INFO* info) {
  if (info->data_file_name) return "DATA DIRECTORY";
  if (info->index_file_name) return "INDEX DIRECTORY";
  if (info->alter_info) {
    for (const Key& key : info->alter_info->key_list) {
      if (key.type == Key::FOREIGN_KEY) return "FOREIGN KEY";
#if FEWSYNC_FOR_11_8
      if (key.type == Key::VECTOR) return "VECTOR INDEX";
#endif
    }
  }
  return nullptr;
}

static int refuse(const char* what) {
  my_printf_error(ER_ILLEGAL_HA_CREATE_OPTION, "The storage engine FEWSYNC does not support %s",
                  MYF(0), what);
  return HA_ERR_UNSUPPORTED;
}

int ha_fewsync::create(const char* path, TABLE* form, HA_CREATE_INFO* info) {
  const TableDescription description(form);
  if (const char* clause = unsupported_clause(info)) return refuse(clause);
  if (!description.unsupported().empty()) return refuse(description.unsupported().c_str());
  return error_of(ha_thd(), fewsync_create_table(engine, bytes_of(path), description.get(),
                                                 bytes_of(form->s->tabledef_version),
                                                 info->tmp_table(), info->auto_increment_value));
}

int ha_fewsync::open(const char* path, int, uint) {
  const TableDescription description(table);
  const Status status = fewsync_open_table(engine, bytes_of(path), description.get(), &handler_);
  if (int error = error_of(ha_thd(), status)) return error;
  key_used_on_scan = table_share->primary_key;
  ref_length = has_hidden_key() ? kRowIdBytes : table->key_info[key_used_on_scan].key_length;
  stats.block_size = kPageBytes;
  const int error = info(HA_STATUS_VARIABLE | HA_STATUS_CONST);
  if (error) close();
  return error;
}

int ha_fewsync::close() {
  if (handler_) fewsync_close_table(std::exchange(handler_, nullptr));
  return 0;
}

handler* ha_fewsync::clone(const char* path, MEM_ROOT* memory) {
  auto* copy = static_cast<ha_fewsync*>(handler::clone(path, memory));
  if (copy) {
    copy->access_ = access_;
    copy->is_clone_ = true;
  }
  return copy;
}

int ha_fewsync::rename_table(const char* from, const char* to) {
  return error_of(current_thd, fewsync_rename_table(engine, bytes_of(from), bytes_of(to)));
}

int ha_fewsync::delete_table(const char* path) {
  THD* thd = current_thd;
  return error_of(thd, fewsync_drop_table(engine, existing_session(thd), bytes_of(path)));
}

int ha_fewsync::truncate() { return error_of(ha_thd(), fewsync_truncate(handler_)); }

void ha_fewsync::update_create_info(HA_CREATE_INFO* create_info) {
  if (!(create_info->used_fields & HA_CREATE_USED_AUTO) && !info(HA_STATUS_AUTO)) {
    create_info->auto_increment_value = stats.auto_increment_value;
  }
}

// The changes that leave every row's meaning as it is.
constexpr alter_table_operations kChangesInPlace =
    ALTER_ADD_NON_UNIQUE_NON_PRIM_INDEX | ALTER_DROP_NON_UNIQUE_NON_PRIM_INDEX |
    ALTER_ADD_UNIQUE_INDEX | ALTER_DROP_UNIQUE_INDEX | ALTER_RENAME_INDEX | ALTER_INDEX_ORDER |
    ALTER_INDEX_IGNORABILITY | ALTER_CHANGE_INDEX_COMMENT | ALTER_COLUMN_NAME |
    ALTER_COLUMN_DEFAULT | ALTER_CHANGE_CREATE_OPTION | ALTER_DROP_CHECK_CONSTRAINT |
    ALTER_PARTITIONED | ALTER_RENAME;

// Whether the server must see each row, to check a new key or to drop the rows that repeat it.
static bool server_checks_rows(const Alter_inplace_info* change) {
  for (uint at = 0; at < change->index_add_count; at++) {
    const KEY& key = change->key_info_buffer[change->index_add_buffer[at]];
    if (key.algorithm == HA_KEY_ALG_LONG_HASH || key.without_overlaps) return true;
    if (change->ignore && (key.flags & HA_NOSAME)) return true;
  }
  return false;
}

enum_alter_inplace_result ha_fewsync::check_if_supported_inplace_alter(TABLE* altered,
                                                                       Alter_inplace_info* change) {
  change->unsupported_reason = "FEWSYNC must copy the table for this change";
  const TableDescription description(altered);
  // The copy begins with create, which refuses what is not supported.
  if ((change->handler_flags & ~kChangesInPlace) || server_checks_rows(change) ||
      unsupported_clause(change->create_info) || !description.unsupported().empty()) {
    return HA_ALTER_INPLACE_NOT_SUPPORTED;
  }
  // A row's signature has only types, so it would not show one virtual column in another's place.
  if (description.stored_fields() != TableDescription(table).stored_fields()) {
    return HA_ALTER_INPLACE_NOT_SUPPORTED;
  }
  size_t to_fill = 0;
  const Status status = fewsync_plan_alter(handler_, description.get(), &to_fill);
  if (status == Status::NotFound) return HA_ALTER_INPLACE_NOT_SUPPORTED;
  if (report_alter_failure(status)) return HA_ALTER_ERROR;
  change->unsupported_reason = "FEWSYNC holds writers back while it fills an index";
  return to_fill ? HA_ALTER_INPLACE_NOCOPY_LOCK : HA_ALTER_INPLACE_INSTANT;
}

struct AlterContext : inplace_alter_handler_ctx {
  ~AlterContext() override {
    if (alteration) fewsync_end_alter(alteration);
  }
  Alteration* alteration = nullptr;
};

static Alteration* alteration_of(inplace_alter_handler_ctx* context) {
  return static_cast<AlterContext*>(context)->alteration;
}

bool ha_fewsync::report_alter_failure(Status status) {
  const int error = error_of(ha_thd(), status);
  if (error) print_error(error, MYF(0));
  return error != 0;
}

bool ha_fewsync::prepare_inplace_alter_table(TABLE* altered, Alter_inplace_info* change) {
  auto* context = new (ha_thd()->mem_root) AlterContext;
  if (!context) return true;
  change->handler_ctx = context;
  const uint64_t next = change->create_info->auto_increment_value;
  const bool sets_next = change->create_info->used_fields & HA_CREATE_USED_AUTO;
  return report_alter_failure(fewsync_begin_alter(handler_, TableDescription(altered).get(),
                                                  sets_next ? &next : nullptr,
                                                  &context->alteration));
}

bool ha_fewsync::inplace_alter_table(TABLE* altered, Alter_inplace_info* change) {
  KeyNumber key = kNoKey;
  const Status status =
      fewsync_fill_indexes(alteration_of(change->handler_ctx), {&callbacks, ha_thd()},
                           {altered->record[0], altered->s->reclength}, &key);
  if (status != Status::Duplicate) return report_alter_failure(status);
  print_keydup_error(altered, &altered->key_info[key], MYF(0));
  return true;
}

bool ha_fewsync::commit_inplace_alter_table(TABLE* altered, Alter_inplace_info* change,
                                            bool commit) {
  // Deleting the context undoes the change.
  if (!commit) return false;
  std::vector<Alteration*> partitions;
  for (auto** context = change->group_commit_ctx; context && *context; context++) {
    partitions.push_back(alteration_of(*context));
  }
  if (partitions.empty()) partitions.push_back(alteration_of(change->handler_ctx));
  change->group_commit_ctx = nullptr;
  return report_alter_failure(fewsync_commit_alter({partitions.data(), partitions.size()},
                                                   bytes_of(altered->s->tabledef_version)));
}

int ha_fewsync::info(uint flags) {
  if (flags & HA_STATUS_ERRKEY) errkey = static_cast<uint>(duplicate_);
  if (!(flags & (HA_STATUS_VARIABLE | HA_STATUS_CONST | HA_STATUS_AUTO))) return 0;
  return read_statistics(flags, false);
}

int ha_fewsync::read_statistics(uint flags, bool samples_anew) {
  THD* thd = ha_thd();
  Sizes sizes{};
  const Status status = fewsync_sizes(handler_, existing_session(thd), samples_anew, &sizes);
  if (int error = error_of(thd, status)) return error;
  // The optimizer would take an empty table for a fact. SHOW TABLE STATUS also asks for the times.
  stats.records = flags & HA_STATUS_TIME ? sizes.rows : std::max<uint64_t>(sizes.rows, 1);
  stats.mean_rec_length = sizes.mean_row_bytes;
  stats.data_file_length = sizes.rows * sizes.mean_row_bytes;
  stats.index_file_length = sizes.index_bytes;
  stats.mrr_length_per_rec = ref_length + sizeof(void*);
  stats.auto_increment_value = table->found_next_number_field ? sizes.next_auto_increment : 0;

  // Partitions share these figures, and the server chooses whose count.
  if (!(flags & HA_STATUS_CONST) && (sizes.sample == sample_ || table->part_info)) return 0;
  sample_ = sizes.sample;
  for (uint number = 0; number < table_share->keys; number++) {
    KEY& key = table->key_info[number];
    // During an ALTER TABLE, a long unique key shows its columns in place of their hash.
    const uint parts = key.algorithm == HA_KEY_ALG_LONG_HASH ? 1 : key.ext_key_parts;
    for (uint part = 0; part < parts; part++) {
      double rows = 1;
      const Status status = fewsync_rows_per_key(handler_, number, part + 1, &rows);
      if (int error = error_of(thd, status)) return error;
      // InnoDB halves it, and the optimizer's choices are tuned to that.
      key.rec_per_key[part] = std::max<ulong>(static_cast<ulong>(rows / 2), 1);
    }
  }
  return 0;
}

ha_rows ha_fewsync::records_in_range(uint key, const key_range* min, const key_range* max,
                                     page_range*) {
  const Edge start{end_of(min).key, !min || min->flag != HA_READ_AFTER_KEY}, end = end_of(max);
  uint64_t rows = 0;
  if (error_of(ha_thd(), fewsync_rows_between(handler_, key, &start, &end, &rows))) {
    return HA_POS_ERROR;
  }
  // The optimizer would take zero for a fact.
  return std::max<uint64_t>(rows, 1);
}

// A sort sizes its buffer by this, and would go to disk early if it were too low.
ha_rows ha_fewsync::estimate_rows_upper_bound() { return 2 * stats.records + 1000; }

#if FEWSYNC_FOR_11_8
// Milliseconds, rounded from InnoDB's, so that a converted table keeps its plans.
void set_optimizer_costs(handlerton* calls) {
  calls->update_optimizer_costs = [](OPTIMIZER_COSTS* costs) {
    costs->key_lookup_cost = 7.9e-4;
    costs->key_next_find_cost = 9.9e-5;
    costs->row_lookup_cost = 7.7e-4;
    costs->row_next_find_cost = 7.0e-5;
    costs->row_copy_cost = 6.1e-5;
  };
}
#else
void set_optimizer_costs(handlerton*) {}

double ha_fewsync::scan_time() {
  return 1 + (stats.data_file_length + stats.records * kRowOverheadBytes) / kPageBytes;
}

double ha_fewsync::read_time(uint key, uint ranges, ha_rows rows) {
  if (key != table_share->primary_key) return handler::read_time(key, ranges, rows);
  return ranges + scan_time() * rows / std::max(estimate_rows_upper_bound(), rows);
}
#endif

int ha_fewsync::check(THD* thd, HA_CHECK_OPT*) {
  KeyNumber key = kNoKey;
  const Status status = fewsync_check(handler_, {&callbacks, thd}, &key);
  if (status == Status::NotFound) {
    my_printf_error(ER_NOT_KEYFILE, "The index %s %s", MYF(0),
                    key < table_share->keys ? table->key_info[key].name.str : "of the rows",
                    text_of(fewsync_message()).c_str());
    return HA_ADMIN_CORRUPT;
  }
  if (!error_of(thd, status)) return HA_ADMIN_OK;
  return status == Status::Damaged ? HA_ADMIN_CORRUPT : HA_ADMIN_FAILED;
}

int ha_fewsync::analyze(THD*, HA_CHECK_OPT*) {
  return read_statistics(HA_STATUS_CONST, true) ? HA_ADMIN_FAILED : HA_ADMIN_OK;
}

}  // namespace fewsync
