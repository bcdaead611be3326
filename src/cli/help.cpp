#include "cli/help.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <vector>

namespace rollcast::cli {
namespace {

class HelpFormatter : public CLI::Formatter {
 public:
  HelpFormatter() {
    column_width(32);
    right_column_width(68);
    description_paragraph_width(100);
    long_option_alignment_ratio(6.0F / 32);
    enable_footer_formatting(false);
  }

  std::string make_description(const CLI::App* app) const override {
    return app->get_description();
  }

  std::string make_usage(const CLI::App* app, std::string name) const override {
    const std::string usage = Formatter::make_usage(app, "Usage: " + name);
    return "\n" + usage.substr(0, usage.find_last_not_of('\n') + 1) + "\n";
  }

  std::string make_option_opts(const CLI::Option* option) const override {
    if (option->get_option_text().empty()) return "";
    const bool repeats = option->get_items_expected_max() > 1;
    return " " + option->get_option_text() + (repeats ? "..." : "");
  }

  std::string make_option_desc(const CLI::Option* option) const override {
    std::vector<std::string> notes;
    if (option->get_required() && option->nonpositional()) notes.emplace_back("required");
    // CLI11 puts what the validators say of themselves after the type, as in "INT:0 to 9".
    if (const std::string type = option->get_type_name(); type.find(':') != std::string::npos) {
      notes.push_back(type.substr(type.find(':') + 1));
    }
    if (const std::string value = option->get_default_str();
        !value.empty() && value != "{}" && !option->get_option_text().empty()) {
      notes.push_back("default: " + value);
    }
    if (!option->get_envname().empty()) notes.push_back("or set " + option->get_envname());
    if (notes.empty()) return option->get_description();
    return fmt::format("{} [{}]", option->get_description(), fmt::join(notes, "; "));
  }
};

}  // namespace

void lay_out_help(CLI::App& program) {
  program.formatter(std::make_shared<HelpFormatter>());
  program.option_defaults()->always_capture_default();
}

CLI::Validator between(int least, int most) {
  return CLI::Range(least, most).description(fmt::format("{} to {}", least, most));
}

CLI::Validator not_empty(const std::string& what) {
  return {[what](const std::string& text) { return text.empty() ? what + " is empty" : ""; }, ""};
}

}  // namespace rollcast::cli
