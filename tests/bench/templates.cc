// SPDX-License-Identifier: GPL-2.0-or-later
// A translation unit that keeps a C++ compiler busy with templates for a few seconds.
#include <algorithm>
#include <functional>
#include <future>
#include <map>
#include <regex>
#include <sstream>
#include <string>
#include <tuple>
#include <unordered_map>
#include <variant>
#include <vector>

template <int N> struct Record {
	std::tuple<int, std::string, double> key;
	std::variant<long, std::string, std::vector<Record>> value;
};

template <int N> std::size_t exercise(const std::string &text)
{
	std::map<std::string, Record<N>> byName;
	std::unordered_map<int, std::function<Record<N>(int)>> makers;
	std::vector<Record<N>> records(N + 3);
	makers[N] = [&](int i) { return records.at(i); };
	byName[text] = makers[N](1);
	std::stable_sort(records.begin(), records.end(),
			 [](const auto &a, const auto &b) { return a.key < b.key; });
	if constexpr (N > 0)
		return byName.size() + exercise<N - 1>(text);
	return std::async([&] { return std::regex_search(text, std::regex("a+b*")); }).get();
}

std::size_t run(const std::string &text)
{
	return exercise<2>(text);
}
