#pragma once

#include <functional>

namespace octavo::cli {

/// Turns a closed pipe and a file size limit into errors that can be reported, and makes Ctrl-C end
/// the process at once, whatever it is computing.
void handle_signals();

/// Runs `write`, which has a temporary file to rename or remove. A request to end the process
/// waits until it has returned or thrown.
void without_interruption(const std::function<void()>& write);

/// Lets a long `write` give up early: throws if such a request is waiting.
void throw_if_interrupted();

}  // namespace octavo::cli
