#include "octavo/api/report_html.h"

#include <cmath>
#include <cstdint>

#include "octavo/base/printable.h"

namespace octavo::report {

Html Html::text(std::string_view bytes) {
  std::string markup;
  for (const char byte : printable(bytes)) {
    switch (byte) {
      case '&': markup += "&amp;"; break;
      case '<': markup += "&lt;"; break;
      case '>': markup += "&gt;"; break;
      case '"': markup += "&quot;"; break;
      case '\'': markup += "&#39;"; break;
      default: markup += byte;
    }
  }
  return Html(std::move(markup));
}

Html shortened(std::string_view bytes, size_t most) {
  if (bytes.size() <= most) return Html::text(bytes);
  const auto start_of_character = [&](size_t at) {
    for (int i = 0; i < 3 && (static_cast<uint8_t>(bytes[at]) & 0xC0U) == 0x80; ++i) --at;
    return at;
  };
  return html("{}…{}", bytes.substr(0, start_of_character(most / 2)),
              bytes.substr(start_of_character(bytes.size() - (most / 2))));
}

Html name(std::string_view bytes) {
  constexpr size_t kMostBytes = 200;
  return html("<code>{}</code>", shortened(bytes, kMostBytes));
}

Html number(double value) {
  const bool is_whole = std::abs(value) >= 100 && std::abs(value) < 1e7;
  return is_whole ? html("{:.0f}", value) : html("{:.3g}", value);
}

Html folded_list(std::string_view css_class, std::span<const Html> items, size_t shown) {
  const auto list = [&](std::span<const Html> some) {
    Html joined;
    for (const Html& item : some) joined += html("<li>{}</li>\n", item);
    return html("<ul class=\"{}\">\n{}</ul>\n", css_class, joined);
  };
  if (items.size() <= shown) return list(items);
  return html("{}<details><summary>{} more</summary>\n{}</details>\n", list(items.first(shown)),
              items.size() - shown, list(items.subspan(shown)));
}

}  // namespace octavo::report
