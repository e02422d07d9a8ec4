-- Format a whole number as text. Lua and Redis would format it as a float, which is far slower.
return function(number)
  return string.format("%d", number)
end
