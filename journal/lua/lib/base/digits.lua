-- A whole number as text. Lua and Redis would print it as a float, which takes far longer.
return function(number)
  return string.format("%d", number)
end
