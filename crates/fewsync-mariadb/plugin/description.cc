// Describes the server's tables to the Rust half.

#include "plugin.h"

namespace fewsync {

static Layout layout_of(const Field* field) {
  if (field->flags & BLOB_FLAG) return Layout::Blob;
  if (field->type() == MYSQL_TYPE_VARCHAR) return Layout::VarChar;
  return field->key_type() == HA_KEYTYPE_TEXT ? Layout::Char : Layout::Fixed;
}

static Order order_of(const Field* field) {
  if (layout_of(field) != Layout::Fixed) return field->binary() ? Order::Bytes : Order::Text;
  switch (field->key_type()) {
    case HA_KEYTYPE_INT8:
    case HA_KEYTYPE_SHORT_INT:
    case HA_KEYTYPE_INT24:
    case HA_KEYTYPE_LONG_INT:
    case HA_KEYTYPE_LONGLONG:
      return Order::Signed;
    case HA_KEYTYPE_USHORT_INT:
    case HA_KEYTYPE_UINT24:
    case HA_KEYTYPE_ULONG_INT:
    case HA_KEYTYPE_ULONGLONG:
      return Order::Unsigned;
    case HA_KEYTYPE_FLOAT:
    case HA_KEYTYPE_DOUBLE:
      return Order::Float;
    default:
      return Order::Bytes;
  }
}

static Collation collation_of(const Field* field) {
  CHARSET_INFO* charset = field->charset();
  const uint levels = charset->levels_for_order;
  Collation collation{};
  collation.server = &callbacks;
  collation.charset = charset;
  collation.id = charset->number;
  collation.levels = charset->uca && my_count_bits(levels) > 1 ? levels : 0;
  // The server compares CHAR keys at their full length, whatever the collation.
  collation.pads = layout_of(field) == Layout::Char || !(charset->state & MY_CS_NOPAD);
  collation.max_char_bytes = charset->mbmaxlen;
  collation.space_bytes = charset->mbminlen;
  charset->fill(collation.space, charset->mbminlen, ' ');
  return collation;
}

static Column column_of(const TABLE* table, Field* field) {
  Column column{};
  column.offset = field->offset(table->record[0]);
  column.width = field->pack_length();
  if (field->real_maybe_null()) {
    column.null_offset = field->null_offset();
    column.null_mask = field->null_bit;
  }
  column.layout = layout_of(field);
  if (column.layout == Layout::Blob) {
    column.length_bytes = static_cast<Field_blob*>(field)->pack_length_no_ptr();
  } else if (column.layout == Layout::VarChar) {
    column.length_bytes = static_cast<Field_varstring*>(field)->length_bytes;
  }
  column.order = order_of(field);
  column.collation = collation_of(field);
  return column;
}

// Why the bytes of a key on this column would not sort as the server compares it, or nothing.
static std::string unsupported_in_key(const Field* field) {
  if (field->key_type() == HA_KEYTYPE_NUM) return "a key on a DECIMAL from before MySQL 5.0";
  const std::string collation = field->charset()->coll_name.str;
  if (order_of(field) == Order::Text &&
      (collation == "cp1250_czech_cs" || collation == "tis620_thai_nopad_ci")) {
    return "a key with the collation " + collation;
  }
  return {};
}

TableDescription::TableDescription(const TABLE* table) {
  const TABLE_SHARE* share = table->s;
  std::vector<bool> is_in_key(share->fields);
  for (uint key = 0; key < share->keys; key++) {
    for (uint part = 0; part < table->key_info[key].user_defined_key_parts; part++) {
      is_in_key[table->key_info[key].key_part[part].fieldnr - 1] = true;
    }
  }

  std::vector<size_t> column_numbers(share->fields);
  for (uint number = 0; number < share->fields; number++) {
    Field* field = table->field[number];
    if (is_in_key[number] && unsupported_.empty()) unsupported_ = unsupported_in_key(field);
    stored_fields_.push_back(is_in_key[number] || field->stored_in_db());
    if (stored_fields_.back()) {
      column_numbers[number] = columns_.size();
      columns_.push_back(column_of(table, field));
    }
  }

  parts_.resize(share->keys);
  for (uint number = 0; number < share->keys; number++) {
    const KEY& key = table->key_info[number];
    for (uint at = 0; at < key.user_defined_key_parts; at++) {
      const KEY_PART_INFO& part = key.key_part[at];
      const Field* field = table->field[part.fieldnr - 1];
      const bool is_whole = !(field->flags & BLOB_FLAG) && field->key_length() == part.length;
      parts_[number].push_back({column_numbers[part.fieldnr - 1], part.length, is_whole,
                                (part.key_part_flag & HA_REVERSE_SORT) != 0});
    }
    // The server itself checks a long unique key, of which the engine gets only a hash.
    const bool is_unique = (key.flags & HA_NOSAME) && key.algorithm != HA_KEY_ALG_LONG_HASH;
    keys_.push_back({{parts_[number].data(), parts_[number].size()}, is_unique});
  }

  description_ = {{columns_.data(), columns_.size()},
                  {keys_.data(), keys_.size()},
                  share->primary_key == MAX_KEY ? kNoKey : share->primary_key,
                  table->found_next_number_field ? share->next_number_index : kNoKey,
                  {share->default_values, share->reclength}};
}

}  // namespace fewsync
