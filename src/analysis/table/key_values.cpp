#include "table/key_values.h"

#include "kvmprof/base/text.h"

namespace kvmprof::analysis {
namespace {

std::string text_by(Dimension::Print print, const Cell& cell) {
  TextBuffer text;
  print(cell, text);
  return std::string(text.text());
}

}  // namespace

KeyValue Dimension::value_as_text(const Cell& cell) {
  if (!cell.dimension.locate && cell.id() == 0) return {};
  return text_by(cell.dimension.print, cell);
}

SymbolValue symbol_value(resolve::FunctionId function, resolve::Symbolizer& symbolizer) {
  const resolve::Function& known = symbolizer.function(function);
  if (!known.has_label()) return {.address = known.start, .mode = known.mode};
  return {.name = std::string(symbolizer.name(function)),
          .mode = known.mode,
          .inlined = known.inlined && !known.symbol.empty()};
}

LabelsValue labels_value(const resolve::LabelSet* labels) {
  LabelsValue values;
  if (labels == nullptr) return values;
  for (const auto& [key, value] : labels->values) values[key] = *value;
  return values;
}

KeyValue value_of_name(Name name) { return name ? KeyValue(*name) : KeyValue(); }
KeyValue value_unless_zero(uint64_t number) { return number != 0 ? KeyValue(number) : KeyValue(); }

KeyValue value_as_number(const Cell& cell) {
  return cell.number() < 0 ? KeyValue() : KeyValue(static_cast<uint64_t>(cell.number()));
}

KeyValue value_as_nonzero_id(const Cell& cell) { return value_unless_zero(cell.id()); }
KeyValue value_as_flag(const Cell& cell) { return cell.id() != 0; }

// A vCPU's thread runs all the tasks of its guest in turn, so it goes by the name of none.
KeyValue value_as_thread(const Cell& cell) {
  if (cell.number() < 0) return {};
  const Name comm = cell.key().comm();
  const bool is_named = !cell.key().vm() && !cell.store.comm_history().is_placeholder(comm);
  return ThreadValue{cell.number(), is_named ? *comm : ""};
}

KeyValue value_as_symbol(const Cell& cell) {
  return symbol_value(cell.location().function, cell.store.symbolizer());
}

KeyValue value_as_source_line(const Cell& cell) {
  const auto [file, line_or_offset] = cell.location().position;
  if (file) return SourceLineValue{*file, line_or_offset};
  return SourceLineValue{
      .line_or_offset = line_or_offset,
      .function = symbol_value(cell.location().function, cell.store.symbolizer())};
}

KeyValue value_as_words(const Cell& cell) {
  const std::string words(trim(text_by(cell.dimension.print, cell)));
  return words.empty() || words == "N/A" ? KeyValue() : KeyValue(words);
}

KeyValue value_as_place(const Cell& cell) {
  if (cell.id() == 0) return {};
  const std::string text = text_by(cell.dimension.print, cell);
  std::string_view place = text;
  take_until(place, ' ');  // the tag of its mode
  if (place.find_first_not_of('0') == std::string_view::npos) return {};
  const auto address = place.starts_with("0x") ? parse_hex(place) : std::nullopt;
  return address ? KeyValue(AddressValue{*address}) : KeyValue(std::string(place));
}

KeyValue stable_value(const Cell& cell) {
  KeyValue value = cell.dimension.value(cell);
  if (!cell.dimension.print_stable) return value;
  if (std::holds_alternative<std::string>(value)) return text_by(cell.dimension.print_stable, cell);
  if (auto* const symbol = std::get_if<SymbolValue>(&value)) symbol->address.reset();
  const auto* const line = std::get_if<SourceLineValue>(&value);
  return line && line->function ? KeyValue() : value;
}

}  // namespace kvmprof::analysis
