-- Quarto gives any page with an HTML output RequireJS and jQuery, from a CDN. Ours need neither.
for path in os.getenv("QUARTO_PROJECT_OUTPUT_FILES"):gmatch("[^\n]+") do
  if path:match("%.html$") then
    local file = assert(io.open(path, "rb"))
    local page = file:read("a")
      :gsub('<script src="https://cdn%.jsdelivr%.net/npm/[^>]*></script>', "")
      :gsub("<script[^>]*>define%('jquery'.-</script>", "")
    file:close()
    assert(io.open(path, "wb")):write(page):close()
  end
end
