// Commands and their options, whatever those mean. It keeps CLI11 to one source file.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace octavo::cli {

/// Is given an option's value, which is not empty. Its errors get the option's name in front.
using Take = std::function<void(const std::string&)>;

enum class Use : uint8_t { Optional, Required, Repeatable };

/// Each option goes to the last command that was added, under the last heading.
class CommandLine {
 public:
  explicit CommandLine(std::vector<std::string> words);
  CommandLine(const CommandLine&) = delete;
  CommandLine& operator=(const CommandLine&) = delete;
  ~CommandLine();

  void command(const std::string& name, const std::string& summary, const std::string& example,
               const std::function<void()>& choose);
  void heading(const std::string& text) { heading_ = text; }

  void flag(const std::string& name, const std::string& help, const std::function<void()>& set);
  void value(const std::string& name, const std::string& placeholder, const std::string& help,
             const Take& take, Use use = Use::Optional);
  void repeatable(const std::string& name, const std::string& placeholder, const std::string& help,
                  const Take& take) {
    value(name, placeholder, help, take, Use::Repeatable);
  }
  /// For two options that have been added, and cannot be given together.
  void exclude(const std::string& name, const std::string& other);

  /// Calls the functions of the command and options among the words, or gives the text that --help
  /// or
  /// --version asks for. Throws InputError for words that are wrong.
  std::optional<std::string> parse();

 private:
  struct Parser;

  std::unique_ptr<Parser> parser_;
  std::vector<std::string> words_;
  std::string heading_;
  /// Whether the last command is among the words. To add every command's options takes longer
  /// than to run a small model.
  bool is_named_ = false;
};

}  // namespace octavo::cli
