#include "command_line.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <utility>

#include "octavo/base/error.h"
#include "octavo/octavo.h"

namespace octavo::cli {
namespace {

constexpr int kHelpIndent = 28;

std::string single_spaced(std::string text) {
  for (size_t gap = 0; (gap = text.find("\n\n\n", gap)) != std::string::npos;) text.erase(gap, 1);
  return text;
}

/// Throws for words that no option took. CLI11's own message lists them backwards.
void refuse_extras(const CLI::App& app, const std::string& hint) {
  const std::vector<std::string> extras = app.remaining(/*recurse=*/true);
  if (extras.empty()) return;
  const std::string& word = extras.front();
  if (word.starts_with('-')) fail("there is no option '{}'; {}", word, hint);
  if (app.get_subcommands().empty()) fail("there is no command '{}'; {}", word, hint);
  fail("did not expect '{}'; {}", word, hint);
}

std::string help_hint(const CLI::App& app) {
  const std::vector<CLI::App*> chosen = app.get_subcommands();
  return fmt::format("see 'octavo {}--help'", chosen.empty() ? "" : chosen[0]->get_name() + ' ');
}

}  // namespace

struct CommandLine::Parser {
  CLI::App app{"Octavo makes neural networks INT8, checks them, and runs them.", "octavo"};
  CLI::App* command = nullptr;
};

CommandLine::CommandLine(std::vector<std::string> words)
    : parser_(std::make_unique<Parser>()), words_(std::move(words)) {
  CLI::App& app = parser_->app;
  app.set_help_flag("-h,--help", "Print this help");
  app.set_version_flag("--version", fmt::format("octavo {}", version()), "Print the version");
  app.require_subcommand(0, 1);
  app.get_formatter()->column_width(kHelpIndent);
  app.get_formatter()->label("SUBCOMMAND", "COMMAND");
  app.get_formatter()->label("Positionals", "Arguments");
  app.footer("'octavo COMMAND --help' lists a command's options, with an example.");
}

CommandLine::~CommandLine() = default;

void CommandLine::command(const std::string& name, const std::string& summary,
                          const std::string& example, const std::function<void()>& choose) {
  parser_->command = parser_->app.add_subcommand(name, summary)->group("Commands");
  parser_->command->footer("Example:\n  " + example);
  parser_->command->callback(choose);
  heading_ = "Options";
  is_named_ = std::ranges::count(words_, name) > 0;
}

void CommandLine::flag(const std::string& name, const std::string& help,
                       const std::function<void()>& set) {
  if (is_named_) parser_->command->add_flag_callback(name, set, help)->group(heading_);
}

void CommandLine::value(const std::string& name, const std::string& placeholder,
                        const std::string& help, const Take& take, Use use) {
  if (!is_named_) return;
  const auto take_all = [name, take](const CLI::results_t& texts) {
    for (const std::string& text : texts) {
      with_context(name, [&] {
        if (text.empty()) fail("expected a value, found an empty one");
        take(text);
      });
    }
    return true;
  };
  CLI::Option* option =
      parser_->command->add_option(name, take_all, help)->option_text(placeholder)->group(heading_);
  if (use == Use::Required) option->required();
  if (use == Use::Repeatable) option->take_all();
}

void CommandLine::exclude(const std::string& name, const std::string& other) {
  if (is_named_) parser_->command->get_option(name)->excludes(parser_->command->get_option(other));
}

std::optional<std::string> CommandLine::parse() {
  CLI::App& app = parser_->app;
  try {
    app.parse(std::vector<std::string>(words_.rbegin(), words_.rend()));
  } catch (const CLI::CallForHelp&) {
    return single_spaced(app.help());
  } catch (const CLI::CallForVersion& request) {
    return fmt::format("{}\n", request.what());
  } catch (const CLI::ParseError& error) {
    refuse_extras(app, help_hint(app));
    fail("{}; {}", error.what(), help_hint(app));
  }
  return std::nullopt;
}

}  // namespace octavo::cli
