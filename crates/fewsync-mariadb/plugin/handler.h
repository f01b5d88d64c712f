// One open instance of a table. rows.cc has its reads and writes, and tables.cc the rest.
#pragma once

#include "plugin.h"

namespace fewsync {

class ha_fewsync final : public handler {
 public:
  ha_fewsync(handlerton* hton, TABLE_SHARE* share) : handler(hton, share) {}

  Table_flags table_flags() const override;
  ulong index_flags(uint key, uint part, bool all_parts) const override;
  const char* index_type(uint) override { return "LSM"; }
  uint max_supported_keys() const override { return MAX_KEY; }
  uint max_supported_key_length() const override { return kMaxKeyBytes; }
  uint max_supported_key_part_length() const override { return kMaxKeyBytes; }
  const key_map* keys_to_use_for_scanning() override { return &key_map_full; }
  uint8 table_cache_type() override { return HA_CACHE_TBL_NOCACHE; }

  int create(const char* path, TABLE*, HA_CREATE_INFO*) override;
  int open(const char* path, int mode, uint test_if_locked) override;
  int close() override;
  handler* clone(const char* path, MEM_ROOT*) override;
  int rename_table(const char* from, const char* to) override;
  int delete_table(const char* path) override;
  int truncate() override;
  void update_create_info(HA_CREATE_INFO*) override;

  // EXCHANGE PARTITION asks this of two definitions that it has compared.
  bool check_if_incompatible_data(HA_CREATE_INFO*, uint changes) override {
    return changes == IS_EQUAL_YES ? COMPATIBLE_DATA_YES : COMPATIBLE_DATA_NO;
  }
  enum_alter_inplace_result check_if_supported_inplace_alter(TABLE*, Alter_inplace_info*) override;
  bool prepare_inplace_alter_table(TABLE*, Alter_inplace_info*) override;
  bool inplace_alter_table(TABLE*, Alter_inplace_info*) override;
  bool commit_inplace_alter_table(TABLE*, Alter_inplace_info*, bool commit) override;

  int info(uint flags) override;
  ha_rows records_in_range(uint key, const key_range*, const key_range*, page_range*) override;
  ha_rows estimate_rows_upper_bound() override;
#if !FEWSYNC_FOR_11_8
  double scan_time() override;
  double read_time(uint key, uint ranges, ha_rows rows) override;
#endif
  int check(THD*, HA_CHECK_OPT*) override;
  int analyze(THD*, HA_CHECK_OPT*) override;
  // The server then copies the table, which leaves nothing dead in it.
  int optimize(THD*, HA_CHECK_OPT*) override { return HA_ADMIN_TRY_ALTER; }

  // Rows are locked, and the table is not.
  uint lock_count() const override { return 0; }
  THR_LOCK_DATA** store_lock(THD*, THR_LOCK_DATA** to, thr_lock_type) override;
  int external_lock(THD*, int lock) override;
  int start_stmt(THD*, thr_lock_type) override;
  int extra(ha_extra_function) override;
  int reset() override;

  int index_init(uint key, bool sorted) override;
  int index_end() override;
  int index_read_map(uchar*, const uchar* key, key_part_map, ha_rkey_function) override;
  int index_read_last_map(uchar*, const uchar* key, key_part_map) override;
  int index_first(uchar*) override;
  int index_last(uchar*) override;
  int index_next(uchar*) override;
  int index_next_same(uchar*, const uchar* key, uint key_bytes) override;
  int index_prev(uchar*) override;
  int read_range_first(const key_range*, const key_range*, bool is_equal, bool sorted) override;
  int read_range_next() override;
  int multi_range_read_init(RANGE_SEQ_IF*, void*, uint count, uint mode, HANDLER_BUFFER*) override;
  Item* idx_cond_push(uint key, Item* condition) override;
  int rnd_init(bool scan) override;
  int rnd_end() override;
  int rnd_next(uchar*) override;
  int rnd_pos(uchar*, uchar* reference) override;
  void position(const uchar*) override;
  int cmp_ref(const uchar*, const uchar*) override;
  void try_semi_consistent_read(bool may_peek) override { may_peek_ = may_peek; }
  bool was_semi_consistent_read() override { return fewsync_has_peeked(handler_); }
  void unlock_row() override { fewsync_pass_over_row(handler_); }

  int write_row(const uchar*) override;
  int update_row(const uchar* old_row, const uchar* new_row) override;
  int delete_row(const uchar*) override;
  void get_auto_increment(ulonglong offset, ulonglong step, ulonglong count, ulonglong* first,
                          ulonglong* reserved) override;
  bool autoinc_lock_mode_stmt_unsafe() const override;

 private:
  // As in InnoDB.
  static constexpr uint kMaxKeyBytes = 3072;

  int begin_statement(THD*, thr_lock_type);
  template <typename Call>
  int with_request(const uchar* record, Call);
  template <typename Call>
  int read_index(uchar* record, Direction, bool stay_in_range, Call first_read);
  int seek(uchar* record, Seek, Bytes key);
  int step(uchar* record, Direction, bool stay_in_range);
  bool has_hidden_key() const { return table_share->primary_key == MAX_KEY; }
  int read_statistics(uint flags, bool samples_anew);
  bool report_alter_failure(Status);

  Handler* handler_ = nullptr;
  thr_lock_type stored_lock_ = TL_READ;
  Access access_{Reads::Snapshot, true, false, false};
  // A clone reads as the handler that it came from.
  bool is_clone_ = false;
  bool reads_only_key_ = false;
  bool may_peek_ = false;
  // Whether read_range_first or read_range_next is the caller.
  bool is_in_range_ = false;
  // The size of the last search's key, if that search was for equal entries.
  uint equal_key_bytes_ = 0;
  KeyNumber duplicate_ = kNoKey;
  uint64_t sample_ = 0;
};

// Where a range of the server's ends. One that is null leaves it open.
inline Edge end_of(const key_range* range) {
  if (!range) return {{nullptr, 0}, true};
  return {{range->key, range->length}, range->flag != HA_READ_BEFORE_KEY};
}

}  // namespace fewsync
