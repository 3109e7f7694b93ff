#include "tracepoints/print_guard.h"

#include <algorithm>

#include "kvmprof/base/text.h"

namespace kvmprof::perfdata {
namespace {

constexpr size_t kMaxFormatSize = 4096;
constexpr size_t kMaxTerms = 4096;
constexpr int kMaxDepth = 256;
constexpr uint64_t kMaxWidth = 1024;
constexpr uint64_t kMaxElements = 4096;
constexpr uint64_t kMaxElementSize = 8;

std::string_view text_of(const char* text) { return text == nullptr ? "" : text; }

bool is_digit(char c) { return c >= '0' && c <= '9'; }

bool has_modest_numbers(std::string_view conversion) {
  uint64_t number = 0;
  return std::ranges::all_of(conversion, [&](char c) {
    number = is_digit(c) ? (number * 10) + static_cast<uint64_t>(c - '0') : 0;
    return number <= kMaxWidth;
  });
}

std::optional<uint64_t> constant(std::string_view text) {
  text = text.substr(0, text.find_last_not_of("uUlL") + 1);
  return text.starts_with('0') && !text.starts_with("0x") ? parse_integer(text, 8)
                                                          : parse_number(text);
}

std::optional<uint64_t> calculate(std::string_view operation, uint64_t left, uint64_t right) {
  if (operation == "+") return left + right;
  if (operation == "-") return left - right;
  if (operation == "*") return left * right;
  if (operation == "&") return left & right;
  if (operation == "/" && right != 0) return left / right;
  if (operation == "<<" && right < 64) return left << right;
  if (operation == ">>" && right < 64) return left >> right;
  return std::nullopt;
}

bool is_array(const tep_print_arg* operand) {
  return operand != nullptr &&
         (operand->type == TEP_PRINT_FIELD || operand->type == TEP_PRINT_DYNAMIC_ARRAY);
}

}  // namespace

std::optional<TracepointField> integer_field(const tep_format_field* field, std::endian order) {
  if (!field || field->size > 8 || !std::has_single_bit(static_cast<uint32_t>(field->size))) {
    return std::nullopt;
  }
  return TracepointField{static_cast<uint32_t>(field->offset), static_cast<uint8_t>(field->size),
                         order};
}

PrintGuard::PrintGuard(tep_event& event, std::endian order) : event_(event), order_(order) {
  // Of a format that it could not parse, the library prints only the fields.
  sound_ = (event.flags & TEP_EVENT_FL_FAILED) != 0 ||
           (inspect_list(event.print_fmt.args, 0) &&
            inspect_conversions(text_of(event.print_fmt.format), event.print_fmt.args));
}

bool PrintGuard::fields_fit(Bytes raw) const {
  const ByteReader sample(raw, order_);
  for (const tep_format_field* list : {event_.format.common_fields, event_.format.fields}) {
    for (const tep_format_field* field = list; field != nullptr; field = field->next) {
      ByteReader rest = sample.at(static_cast<unsigned>(field->offset));
      ByteReader value = rest.take(static_cast<unsigned>(field->size));
      if ((field->flags & TEP_FIELD_IS_DYNAMIC) != 0) {
        const uint32_t data_loc = value.u32();
        if ((field->flags & TEP_FIELD_IS_RELATIVE) == 0 && rest.ok()) rest = sample;
        rest.skip((data_loc & 0xffff) + (data_loc >> 16));
      }
      if (!rest.ok()) return false;
    }
  }
  return ByteReader(sample).u16() == event_.id;
}

bool PrintGuard::can_evaluate(Bytes raw) const {
  return sound_ && std::ranges::all_of(conditions_, [&](const Condition& condition) {
           const std::optional<uint64_t> value = value_of(condition.operand, raw);
           return value && *value >= condition.least && *value <= condition.most;
         });
}

bool PrintGuard::inspect_conversions(std::string_view format, const tep_print_arg* argument) {
  if (format.size() > kMaxFormatSize) return false;
  for (take_until(format, '%'); !format.empty(); take_until(format, '%')) {
    if (consume_prefix(format, "%")) continue;
    const std::string_view modifiers =
        format.substr(0, format.find_first_not_of("#*.-0123456789hlLzZ"));
    if (!has_modest_numbers(modifiers) || argument == nullptr) return false;
    if (const auto stars = std::ranges::count(modifiers, '*'); stars > 0) {
      if (stars > 1 || argument->next == nullptr) return false;
      conditions_.push_back({argument, 0, kMaxElements});
      argument = argument->next;
    }
    // The library gives no argument to a conversion that it does not know, so the rest would shift.
    if (format.substr(modifiers.size(), 1).find_first_of("diuoxXps") != 0) {
      return format.find('*') == std::string_view::npos && has_modest_numbers(format);
    }
    argument = argument->next;
  }
  return true;
}

bool PrintGuard::inspect_list(const tep_print_arg* first, int depth) {
  for (; first != nullptr; first = first->next) {
    if (!inspect(first, depth)) return false;
  }
  return true;
}

bool PrintGuard::inspect(const tep_print_arg* expression, int depth) {
  if (expression == nullptr || ++depth > kMaxDepth || ++terms_ > kMaxTerms) return false;
  // NOLINTBEGIN(*-union-access): the library's own tagged union
  switch (expression->type) {
    case TEP_PRINT_FLAGS:
      return inspect(expression->flags.field, depth);
    case TEP_PRINT_SYMBOL:
      return inspect(expression->symbol.field, depth);
    case TEP_PRINT_TYPE:
      return inspect(expression->typecast.item, depth);
    case TEP_PRINT_FUNC:
      return inspect_list(expression->func.args, depth);
    case TEP_PRINT_OP:
      return inspect_operation(expression->op, depth);
    case TEP_PRINT_HEX:
    case TEP_PRINT_HEX_STR:
      return is_array(expression->hex.field) &&
             require(expression->hex.size, 0, kMaxElements, depth);
    case TEP_PRINT_INT_ARRAY:
      return is_array(expression->int_array.field) &&
             require(expression->int_array.count, 0, kMaxElements, depth) &&
             require(expression->int_array.el_size, 1, kMaxElementSize, depth);
    default:
      return true;
  }
  // NOLINTEND(*-union-access)
}

bool PrintGuard::inspect_operation(const tep_print_arg_op& operation, int depth) {
  const std::string_view name = text_of(operation.op);
  if (!inspect(operation.left, depth)) return false;
  if (name == "/" || name == "%") return require(operation.right, 1, UINT64_MAX, depth);
  if (name == "[") return require(operation.right, 0, kMaxElements, depth);
  if (name == "?" && (operation.right == nullptr || operation.right->type != TEP_PRINT_OP))
    return false;
  return inspect(operation.right, depth);
}

bool PrintGuard::require(const tep_print_arg* operand, uint64_t least, uint64_t most, int depth) {
  conditions_.push_back({operand, least, most});
  return inspect(operand, depth);
}

std::optional<uint64_t> PrintGuard::value_of(const tep_print_arg* expression, Bytes raw) const {
  // NOLINTBEGIN(*-union-access)
  switch (expression->type) {
    case TEP_PRINT_ATOM:
      return constant(text_of(expression->atom.atom));
    case TEP_PRINT_FIELD:
      return value_of(tep_find_any_field(&event_, expression->field.name), raw);
    case TEP_PRINT_DYNAMIC_ARRAY_LEN: {
      const auto data_loc = value_of(expression->dynarray.field, raw);
      return data_loc ? std::optional(*data_loc >> 16) : std::nullopt;
    }
    case TEP_PRINT_TYPE: {
      const auto value = value_of(expression->typecast.item, raw);
      const std::string_view type = text_of(expression->typecast.type);
      const bool is_narrow = type.ends_with("char") || type.ends_with('8');
      return value <= uint64_t{is_narrow ? 0x7fU : 0x7fffU} ? value : std::nullopt;
    }
    case TEP_PRINT_OP: {
      const auto left = value_of(expression->op.left, raw);
      const auto right = value_of(expression->op.right, raw);
      return left && right ? calculate(text_of(expression->op.op), *left, *right) : std::nullopt;
    }
    default:
      return std::nullopt;
  }
  // NOLINTEND(*-union-access)
}

std::optional<uint64_t> PrintGuard::value_of(const tep_format_field* field, Bytes raw) const {
  const std::optional<TracepointField> integer = integer_field(field, order_);
  return integer ? integer->read(raw) : std::nullopt;
}

}  // namespace kvmprof::perfdata
