# Fails if one of FILES includes a header of ours that it may not; see treadle_library().
cmake_minimum_required(VERSION 3.28)

foreach(header ${HEADERS})
  cmake_path(GET header PARENT_PATH folder)
  list(REMOVE_ITEM FOLDERS ${folder})
endforeach()
list(JOIN FOLDERS "|" allowed)

foreach(file ${FILES})
  file(STRINGS ${file} includes REGEX "^ *# *include *[\"<](server/|[.][.]/)")
  list(TRANSFORM includes REPLACE "^[^\"<]*.([^\">]*).*" "\\1")
  foreach(header ${includes})
    if(header MATCHES "[.][.]/" OR NOT (header MATCHES "^(${allowed})/" OR header IN_LIST HEADERS))
      message(SEND_ERROR " ${file} may not include ${header}")
    endif()
  endforeach()
endforeach()
